"""The two kernels that load columns. Each has one form, so a machine compiles it once."""

from __future__ import annotations

from pathlib import Path

from massively_duck.devices.kernel import Field, Kernel

RECODE = Kernel(
    "recode",
    (Path(__file__).with_name("recode.cuh"),),
    (
        Field("target", "u8", pointer=True),
        Field("source", "u8", pointer=True),
        Field("nulls", "u8", pointer=True),
        Field("table", "u32", pointer=True),
        *(Field(name, "u64") for name in ("table_rows", "rows", "multiply", "add")),
        *(Field(name, "u32") for name in ("target_width", "source_width")),
    ),
    "KERNEL(recode, THREADS) { recode_rows(a); }\n",
)

ENCODE = Kernel(
    "encode",
    (*RECODE.headers, Path(__file__).with_name("encode.cuh")),
    (
        *(Field(name, "u8", pointer=True) for name in ("values", "nulls", "chars", "heap", "target")),
        *(Field(name, "u32", pointer=True) for name in ("offsets", "slots", "places", "ends", "table")),
        *(Field(name, "u64", pointer=True) for name in ("pieces", "summaries", "found")),
        *(Field(name, "u64") for name in ("rows", "zone_rows", "zone_skip", "bias", "low", "step")),
        *(Field(name, "u32") for name in ("job", "piece_count", "width", "target_width")),
        *(Field(name, "u32") for name in ("slot_mask", "most_found", "heap_bytes")),
    ),
    "KERNEL(encode, THREADS) { encode_rows(a); }\n",
)
