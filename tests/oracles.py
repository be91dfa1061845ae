"""What derived frames should hold, in plain Python."""

from itertools import groupby


def _row(segments, length, pad):
    padding = length - sum(map(len, segments))
    return {
        "ids": [item for segment in segments for item in segment] + [pad] * padding,
        "segment_ids": [number for number, segment in enumerate(segments, 1) for _ in segment] + [0] * padding,
        "position_ids": [place for size in [*map(len, segments), padding] for place in range(size)],
    }


def _cut(documents, length):
    rows, room = [], 0
    for document in documents:
        while document:
            if not room:
                rows.append([])
                room = length
            piece, document = document[:room], document[room:]
            rows[-1].append(piece)
            room -= len(piece)
    return rows


def _whole(documents, length):
    starts, total = [], 0
    for document in documents:
        starts.append(total)
        total += len(document)
    for _, stretch in groupby(zip(starts, documents), lambda pair: pair[0] // (64 * length)):
        rows, rooms = [], []
        for document in sorted((document for _, document in stretch), key=len, reverse=True):
            fitting = [(room, number) for number, room in enumerate(rooms) if room >= len(document)]
            if not fitting:
                rows.append([])
                rooms.append(length)
            number = min(fitting)[1] if fitting else -1
            rows[number].append(document)
            rooms[number] -= len(document)
        yield from rows


def packed(documents, length, split=True, separator=None, pad=0):
    documents = [[*document, *([] if separator is None else [separator])] for document in documents if document]
    return [_row(segments, length, pad) for segments in (_cut if split else _whole)(documents, length)]


def rows_of(batches):
    """Dicts of Python values."""
    lists = ({name: c.to_list() if hasattr(c, "to_list") else c.tolist() for name, c in b.items()} for b in batches)
    return [dict(zip(batch, row)) for batch in lists for row in zip(*batch.values())]


def exploded(rows, names):
    return [row | dict(zip(names, items)) for row in rows for items in zip(*(row[name] or [] for name in names))]


def windowed(rows, windows, by=(), stride=1, edge="drop"):
    result = []
    for _, members in groupby(rows, lambda row: [row[name] for name in by]):
        run, left = list(members), []
        for place, row in enumerate(run):
            added = {}
            for name, (column, start, stop) in windows.items():
                places = range(place + start, place + stop)
                added[name] = [run[min(max(each, 0), len(run) - 1)][column] for each in places]
                added[f"{name}_valid"] = [0 <= each < len(run) for each in places]
            if edge == "repeat":
                left.append(row | added)
            elif all(all(added[f"{name}_valid"]) for name in windows):
                left.append(row | {name: added[name] for name in windows})
        result += left[::stride]
    return result
