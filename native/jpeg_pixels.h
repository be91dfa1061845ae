// From coefficients to pixels, with AVX2. Each step rounds as libjpeg's default does, so the bytes are the same.
#pragma once

#include <immintrin.h>

#include "jpeg_scan.h"

#define FEEDFRAME_AVX2 [[gnu::target("avx2,bmi2")]]

namespace feedframe::jpeg {

using Words = uint32_t __attribute__((vector_size(32)));  // unsigned, since damaged data may overflow

// Loeffler, Ligtenberg and Moschytz's inverse transform of each lane, with factors of 13 bits.
template <int kShift>
FEEDFRAME_AVX2 inline void transform_lanes(Words (&v)[8]) {
  const Words turned = (v[2] + v[6]) * 4433, near = turned + v[2] * 6270, far = turned - v[6] * 15137;
  const Words sum = ((v[0] + v[4]) << 13) + (1 << (kShift - 1)), difference = sum - (v[4] << 14);
  const Words even[] = {sum + near, difference + far, difference - far, sum - near};
  const Words all = (v[1] + v[3] + v[5] + v[7]) * 9633;
  const Words outer = (v[1] + v[7]) * 7373, inner = (v[3] + v[5]) * 20995;
  const Words low = all - (v[1] + v[5]) * 3196, high = all - (v[3] + v[7]) * 16069;
  const Words odd[] = {v[1] * 12299 - outer + low, v[3] * 25172 - inner + high, v[5] * 16819 - inner + low,
                       v[7] * 2446 - outer + high};
  for (int i = 0; i < 4; ++i) {
    v[i] = Words(_mm256_srai_epi32(__m256i(even[i] + odd[i]), kShift));
    v[7 - i] = Words(_mm256_srai_epi32(__m256i(even[i] - odd[i]), kShift));
  }
}

// Writes 8 x 8 samples, and clears the block. False if they are so wild that libjpeg's 16 bits could overflow.
FEEDFRAME_AVX2 inline bool inverse_transform(Block& block, const Block& steps, uint8_t* out, size_t stride) {
  Words v[8], range = {};
  for (int i = 0; i < 8; ++i) {
    auto* row = reinterpret_cast<__m128i*>(block.values) + i;
    v[i] = Words(_mm256_madd_epi16(_mm256_cvtepu16_epi32(*row),
                                   _mm256_cvtepu16_epi32(reinterpret_cast<const __m128i*>(steps.values)[i])));
    *row = _mm_setzero_si128();
  }
  transform_lanes<11>(v);
  for (Words row : v) range |= row + (1 << 14);
  __m256i pairs[8], fours[8];
  for (int i = 0; i < 8; i += 2) {
    pairs[i] = _mm256_unpacklo_epi32(__m256i(v[i]), __m256i(v[i + 1]));
    pairs[i + 1] = _mm256_unpackhi_epi32(__m256i(v[i]), __m256i(v[i + 1]));
  }
  for (int i : {0, 1, 4, 5}) {
    fours[i + i % 2] = _mm256_unpacklo_epi64(pairs[i], pairs[i + 2]);
    fours[i + i % 2 + 1] = _mm256_unpackhi_epi64(pairs[i], pairs[i + 2]);
  }
  for (int i = 0; i < 4; ++i) {
    v[i] = Words(_mm256_permute2x128_si256(fours[i], fours[i + 4], 0x20));
    v[i + 4] = Words(_mm256_permute2x128_si256(fours[i], fours[i + 4], 0x31));
  }
  transform_lanes<18>(v);
  const __m256i by_rows =
      _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15));
  __m256i halves[2];
  for (int i : {0, 4}) {
    const __m256i columns = _mm256_packs_epi16(_mm256_packs_epi32(__m256i(v[i]), __m256i(v[i + 1])),
                                               _mm256_packs_epi32(__m256i(v[i + 2]), __m256i(v[i + 3])));
    halves[i / 4] = _mm256_shuffle_epi8(columns, by_rows) ^ _mm256_set1_epi8(-128);
  }
  const __m256i rows[] = {_mm256_unpacklo_epi32(halves[0], halves[1]), _mm256_unpackhi_epi32(halves[0], halves[1])};
  for (int i = 0; i < 8; ++i) {
    const int64_t row = rows[i / 2 % 2][i / 4 * 2 + i % 2];
    std::memcpy(out + i * stride, &row, 8);
  }
  return _mm256_testz_si256(__m256i(range), _mm256_set1_epi32(-(1 << 15)));
}

// The functions below take 16 samples at a time, and so read and write up to this far past a row.
inline constexpr size_t kSlack = 128;

FEEDFRAME_AVX2 inline __m256i widened(const uint8_t* at) {
  return _mm256_cvtepu8_epi16(_mm_loadu_si128(reinterpret_cast<const __m128i*>(at)));
}

using Shorts = int16_t __attribute__((vector_size(32)));

FEEDFRAME_AVX2 inline Shorts shorts_at(const int16_t* at) {
  return Shorts(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(at)));
}

FEEDFRAME_AVX2 inline void store(void* at, Shorts values) { std::memcpy(at, &values, sizeof values); }

// Doubles a row of chroma with a triangle filter. `far` is the other row to blend, or null if rows are not halved.
FEEDFRAME_AVX2 inline void upsample(const uint8_t* near, const uint8_t* far, size_t count, int16_t* sums,
                                    uint8_t* out) {
  const int16_t even_bias = far ? 8 : 4, odd_bias = far ? 7 : 8;
  for (size_t i = 0; i < count; i += 16) {
    store(sums + i + 1, Shorts(widened(near + i)) * 3 + Shorts(widened((far ? far : near) + i)));
  }
  sums[0] = sums[1], sums[count + 1] = sums[count];
  for (size_t i = 0; i < count; i += 16) {
    const Shorts own = shorts_at(sums + i + 1) * 3;
    const Shorts even = (own + shorts_at(sums + i) + even_bias) >> 4;
    const Shorts odd = (own + shorts_at(sums + i + 2) + odd_bias) >> 4;
    store(out + 2 * i, even | odd << 8);
  }
}

// To RGB, or to RGBA that is opaque. The factors have 16 bits, and their whole parts are added separately.
FEEDFRAME_AVX2 inline void to_colours(const uint8_t* luma, const uint8_t* blues, const uint8_t* reds, size_t count,
                                      size_t channels, uint8_t* out) {
  const __m256i kept =
      _mm256_broadcastsi128_si256(channels == 3 ? _mm_setr_epi8(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, 0, 0, 0, 0)
                                                : _mm_setr_epi8(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15));
  const __m256i greens = _mm256_unpacklo_epi16(_mm256_set1_epi16(-22554), _mm256_set1_epi16(18734));
  for (size_t i = 0; i < count; i += 16) {
    const Shorts y = Shorts(widened(luma + i)), cb = Shorts(widened(blues + i)) - 128,
                 cr = Shorts(widened(reds + i)) - 128;
    const Shorts red = y + cr + ((Shorts(_mm256_mulhi_epi16(__m256i(cr + cr), _mm256_set1_epi16(26345))) + 1) >> 1);
    const Shorts blue = y + cb + cb + Shorts(_mm256_mulhrs_epi16(__m256i(cb), _mm256_set1_epi16(-14942 / 2)));
    __m256i mixed[] = {_mm256_unpacklo_epi16(__m256i(cb), __m256i(cr)),
                       _mm256_unpackhi_epi16(__m256i(cb), __m256i(cr))};
    for (__m256i& half : mixed) half = _mm256_srai_epi32(__m256i(Words(_mm256_madd_epi16(half, greens)) + 32768), 16);
    const Shorts green = y - cr + Shorts(_mm256_packs_epi32(mixed[0], mixed[1]));
    const __m256i rb = _mm256_packus_epi16(__m256i(red), __m256i(blue));
    const __m256i ga = _mm256_packus_epi16(__m256i(green), _mm256_set1_epi16(255));
    const __m256i rg = _mm256_unpacklo_epi8(rb, ga), ba = _mm256_unpackhi_epi8(rb, ga);
    const __m256i first = _mm256_shuffle_epi8(_mm256_unpacklo_epi16(rg, ba), kept);
    const __m256i second = _mm256_shuffle_epi8(_mm256_unpackhi_epi16(rg, ba), kept);
    for (__m128i four : {_mm256_castsi256_si128(first), _mm256_castsi256_si128(second),
                         _mm256_extracti128_si256(first, 1), _mm256_extracti128_si256(second, 1)}) {
      _mm_storeu_si128(reinterpret_cast<__m128i*>(out), four);
      out += 4 * channels;
    }
  }
}

}  // namespace feedframe::jpeg
