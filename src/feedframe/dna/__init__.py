"""DNARecords: a sparse genotype matrix, stored by sample for deep learning and by variant for association studies."""

from feedframe.dna.ported import DNARecordsUtils
from feedframe.dna.reader import DNARecordsReader
from feedframe.dna.spark_reader import DNASparkReader
from feedframe.dna.writer import DNARecordsWriter

__all__ = ["DNARecordsReader", "DNARecordsUtils", "DNARecordsWriter", "DNASparkReader"]
