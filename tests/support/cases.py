"""The one list of GEMM cases, which every device, instruction set and kernel runs.

A family is the set of shapes that one kind of kernel is made for. Every variant (types, layouts,
epilogues, known pitfalls) appears in every family, so that it reaches the kernels that refuse other
shapes. Complex and symmetric products have variants of their own.
"""

from dataclasses import dataclass, fields, replace
from itertools import cycle, product

from support.operands import COMPLEX, FLOATS


@dataclass(frozen=True, repr=False)
class Case:
    m: int
    n: int
    k: int
    batch: tuple[int, ...] = ()
    dtype: str = "float32"  # of a, and by default of b
    b_dtype: str | None = None
    out_dtype: str | None = None
    term_dtype: str | None = None  # of c and bias; by default the result's
    a: str = ""  # layouts, in the words of operands.element_strides
    b: str = ""
    out: str = ""
    term: str = ""  # of c and bias
    trans: str = ""  # which of trans_a, trans_b and trans_c are passed
    conj: str = ""  # which of conj_a and conj_b are
    mirror: str = ""  # "b": it is a's own memory transposed. "bc": c is symmetric or Hermitian too
    shared: str = ""  # "a" or "b": one matrix serves the whole batch
    shifted: str = ""  # the operand that starts one element into its buffer
    c: str | None = None  # "full", "matrix", "row", "column", "scalar"; or "out" for in place
    bias: str | None = None
    alpha: complex = 1.0  # at 0, a and b are NaN
    beta: complex | None = None  # at 0, c is NaN
    activation: str | None = None
    precision: str = "full"
    trap: str | None = None  # special values in place of small integers; see problems.TRAPS

    def __repr__(self):
        changed = [f.name for f in fields(self) if getattr(self, f.name) != f.default]
        return f"Case({', '.join(f'{name}={getattr(self, name)!r}' for name in changed)})"


# (m, n, k, batch). The first of a family suits 16-byte accesses but still has partial tiles.
SHAPES = {
    "general": [
        (136, 200, 72, ()),
        (67, 45, 93, ()),
        (129, 257, 65, ()),
        (128, 128, 128, ()),
        (33, 70, 2050, ()),
        (261, 35, 1, ()),
        (40, 48, 520, (2,)),
    ],
    "tiny": [
        (4, 8, 16, (130,)),
        (3, 3, 3, (1001,)),
        (5, 7, 3, (257,)),
        (31, 17, 29, (9,)),
        (2, 2, 2, (2051,)),
        (4, 1, 4, (700,)),
        (8, 8, 8, (67,)),
        (1, 9, 5, (300,)),
        (32, 32, 32, (5,)),
        (6, 6, 6, (3, 41)),
        (4, 4, 4, (513,)),
        (16, 16, 16, (33,)),
        (12, 12, 12, (50,)),
        (24, 24, 24, (11,)),
        (13, 1, 32, (99,)),
        (2, 3, 4, ()),
    ],
    "tall": [
        (2056, 8, 16, ()),
        (5003, 3, 3, ()),
        (1501, 7, 13, ()),
        (4, 3001, 4, ()),
        (1100, 16, 16, ()),
        (4099, 1, 5, ()),
        (1027, 15, 1, ()),
    ],
    "gram": [
        (8, 16, 4104, ()),
        (3, 3, 20011, ()),
        (5, 12, 3001, ()),
        (1, 1, 30007, ()),
        (16, 16, 4096, ()),
        (9, 1, 4097, ()),
    ],
    "thin": [
        (8, 520, 136, ()),
        (1, 515, 203, ()),
        (3, 67, 2051, ()),
        (517, 4, 130, ()),
        (16, 256, 256, ()),
        (301, 1, 300, ()),
        (11, 1031, 45, ()),
    ],
}

FUSED = {"alpha": -2.0, "beta": 0.5, "c": "full", "bias": "row"}

TYPES = [
    *({"dtype": a, "b_dtype": b} for a, b in product(FLOATS, repeat=2) if a != b),
    *({"dtype": a, "out_dtype": out} for a, out in product(FLOATS, repeat=2) if a != out),
    *({"dtype": "float16", "term_dtype": dtype, **FUSED} for dtype in FLOATS[1:]),
    {"term_dtype": "float64", **FUSED},
    {"term_dtype": "float16", "out_dtype": "bfloat16", **FUSED},
    {"dtype": "float64", "term_dtype": "float32", **FUSED},
    *({"precision": precision} for precision in ("ieee", "tf32", "half")),
    *({"dtype": "bfloat16", "precision": precision} for precision in ("tf32", "half")),
    *({"dtype": "float16", "precision": precision} for precision in ("tf32", "half")),
]

LAYOUTS = [
    *({name: "strided"} for name in ("a", "b", "out")),
    *({name: "upside_down"} for name in ("a", "b", "out")),
    *(
        {"a": layout, "b": layout, "out": layout, "term": layout, **FUSED}
        for layout in ("col", "padded", "col padded", "aligned", "col aligned", "reversed")
    ),
    {"a": "aligned", "b": "col aligned", "out": "aligned", "dtype": "bfloat16"},
    {"a": "col padded", "b": "padded", "out": "padded", "dtype": "float16"},
    {"a": "padded", "b": "col padded", "dtype": "bfloat16"},
    {"trans": "c", **FUSED},
    {"trans": "abc", "c": "column", "bias": "row"},
    {"c": "full", "term": "col"},
]

EPILOGUES = [
    {"alpha": 0.25},
    *({"c": shape, "beta": -1.5} for shape in ("full", "row", "column", "scalar", "out")),
    *({"bias": shape} for shape in ("full", "row", "column", "scalar")),
    {"alpha": -2.0, "trans": "b", "c": "column", "bias": "row", "activation": "relu"},
    {"c": "out", "out": "col padded", "dtype": "float16", "activation": "relu"},
    {"c": "out", "dtype": "float64", "bias": "column"},
    *({"dtype": t, "alpha": 0.125, "bias": "row", "activation": "gelu"} for t in FLOATS),
    {"alpha": 0.1, "beta": 1 / 3, "c": "full", "dtype": "float64"},
    *(
        {"alpha": 0.125, "bias": "row", "activation": activation, **variant}
        for activation in ("silu", "gelu_exact")
        for variant in (*({"dtype": t} for t in FLOATS), {"out": "strided"})
    ),
]

# A family that has batches of its own keeps them.
BATCHES = [
    {"shared": "a", "c": "matrix"},
    {"shared": "b", "bias": "row"},
    {"shared": "b", "trans": "a", "dtype": "float16"},
    {"a": "gapped", "b": "gapped", "out": "gapped", "c": "out"},
    {"a": "reversed", "out": "reversed"},
    {"a": "batch_last", "b": "batch_last", "out": "batch_last"},
    {"a": "interleaved", "b": "col interleaved", "out": "interleaved", "dtype": "bfloat16"},
    {"dtype": "float64", **FUSED},
]

# Inputs that have broken other libraries. Each runs on two shapes of every family.
PITFALLS = [
    {"batch": (3,), "trans": "a"},
    {"batch": (3,), "trans": "b"},
    {"batch": (3,), "out": "interleaved"},
    {"batch": (1,), "a": "wild", "b": "wild", "out": "wild", "term": "wild", **FUSED},
    {"a": "padded"},
    {"c": "full", "beta": 0.0},
    {"c": "out", "beta": 0.0},
    {**FUSED, "alpha": 0.0},
    {"trap": "eleven_bits_and_a_half"},
    {"trap": "overflowing_partial_sums", "dtype": "float16"},
    {"trap": "rounding_before_c", "dtype": "float16", "c": "full"},
    {"trap": "rounding_before_c", "dtype": "bfloat16", "c": "out"},
    {"trap": "not_finite"},
    {"trap": "not_finite", "dtype": "bfloat16", "activation": "relu"},
]

SHIFTS = [
    {"shifted": name, "dtype": dtype, **FUSED}
    for name, dtype in product(("a", "b", "c", "bias", "out"), ("float16", "float32"))
] + [{"shifted": name, "dtype": "float64"} for name in ("a", "b", "out")]


def _family(shapes):
    plain = [Case(*shape) for shape in shapes]
    aligned, others = plain[0], cycle(plain[1:])
    for i, case in enumerate(plain):
        for j, trans in enumerate(("", "a", "b", "ab")):
            yield replace(case, trans=trans)
            yield replace(case, trans=trans, dtype=("float16", "bfloat16", "float64")[(i + j) % 3])
    for variant, case in zip(TYPES + LAYOUTS + EPILOGUES, cycle(plain)):
        yield replace(case, **variant)
    for variant, case in zip(BATCHES, cycle(plain)):
        yield replace(case, batch=case.batch or (3,), **variant)
    for variant in PITFALLS:
        yield replace(aligned, **variant)
        yield replace(next(others), **variant)
    for variant in SHIFTS:
        yield replace(aligned, **variant)


CASES = {family: list(_family(shapes)) for family, shapes in SHAPES.items()}

# Every variant again on 16-bit inputs in whole 16-byte rows, which tensor cores can take directly.
CASES["aligned"] = [
    replace(case, dtype=dtype, **{x: getattr(case, x) or "aligned" for x in "ab"})
    for case, dtype in zip(_family(SHAPES["general"]), cycle(("float16", "bfloat16", "bfloat16")))
    if case.dtype == "float32" and not case.b_dtype and case.trap in (None, "not_finite")
] + [case for case in CASES["general"] if case.dtype in ("float16", "bfloat16") and case.trap]

# Plain 16-bit products of middle size, whose rows start at every alignment and end in every way.
ODD_SHAPES = [
    (77, 77, 77, (9,)),
    (33, 47, 127, (3,)),
    (65, 65, 113, (2,)),
    (131, 65, 81, ()),
    (33, 33, 33, (63,)),
]
ODD_VARIANTS = [
    *({"trans": trans} for trans in ("", "a", "b", "ab", "c", "abc")),
    *({"shifted": name} for name in ("a", "b", "out")),
    *(
        dict.fromkeys(("a", "b", "out"), layout)
        for layout in ("padded", "col padded", "aligned", "upside_down", "gapped", "interleaved")
    ),
    {"shared": "a", "alpha": -0.5},
    {"trap": "not_finite"},
    {"trap": "not_finite", "trans": "ab"},
]
CASES["odd"] = [
    Case(*shape, dtype=dtype, **variant)
    for variant, shape, dtype in zip(
        2 * ODD_VARIANTS, cycle(ODD_SHAPES), cycle(("float16", "bfloat16", "float16"))
    )
] + [Case(64, 72, 96, (35,), "bfloat16")]

COMPLEX_FUSED = {**FUSED, "alpha": 0.5 - 2j, "beta": -1 + 0.25j}

# Of complex64, unless they say otherwise.
COMPLEX_VARIANTS = [
    *(
        {"trans": trans, "conj": conj, "out": ("", "col")[i % 3 == 1]}
        for i, (trans, conj) in enumerate(product(("", "a", "b", "ab"), repeat=2))
    ),
    *(
        {"dtype": "complex128", "trans": trans, "conj": conj}
        for trans, conj in [("", ""), ("a", "a"), ("b", "b"), ("abc", "ab"), ("c", "a")]
    ),
    {"b_dtype": "float32"},
    {"b_dtype": "float32", "trans": "a", "conj": "ab"},
    {"b_dtype": "bfloat16", "out": "col", **COMPLEX_FUSED},
    {"b_dtype": "float64", "conj": "a"},
    {"b_dtype": "complex128", "conj": "b"},
    {"dtype": "float32", "b_dtype": "complex64"},
    {"dtype": "float16", "b_dtype": "complex64", "trans": "b", "conj": "b"},
    {"dtype": "float32", "b_dtype": "complex128", "trans": "c", "c": "out"},
    {"dtype": "complex128", "out_dtype": "complex64", **COMPLEX_FUSED},
    {"out_dtype": "complex128"},
    {"dtype": "float32", "out_dtype": "complex64"},
    {"dtype": "float16", "alpha": 2j},
    {"dtype": "float64", "term_dtype": "complex64", **FUSED},
    {"dtype": "float32", "c": "out", "beta": 1j},
    {"precision": "ieee"},
    {"precision": "tf32", "conj": "b"},
    *({name: "strided", "conj": "a"} for name in ("a", "b", "out")),
    *(
        {"a": layout, "b": layout, "out": layout, "term": layout, **COMPLEX_FUSED}
        for layout in ("padded", "col aligned", "reversed", "upside_down")
    ),
    *({"shifted": name, **FUSED} for name in ("a", "b", "c", "out")),
    {"alpha": 0.25},
    {"alpha": -1j, "conj": "b"},
    {"alpha": 0.1 + 0.7j, "beta": 1 / 3 - 0.2j, "c": "full", "dtype": "complex128"},
    {"c": "out", "beta": -1.5},
    {"c": "out", "alpha": 1 + 1j, "beta": 2j, "out": "col padded", "conj": "ab"},
    {"c": "column", "bias": "scalar", "beta": 1 - 1j, "trans": "c"},
    {"term_dtype": "float32", **COMPLEX_FUSED},
    {"term_dtype": "complex128", "term": "col", **COMPLEX_FUSED},
    {"c": "out", "beta": 0.0},
    {**COMPLEX_FUSED, "alpha": 0.0},
    {"trap": "eleven_bits_and_a_half"},
    {"trap": "not_finite"},
]

COMPLEX_BATCHES = [
    {"shared": "a", "conj": "a", "c": "matrix"},
    {"shared": "b", "conj": "b", "bias": "row", "dtype": "complex128"},
    {"shared": "a", "dtype": "float32", "b_dtype": "complex64"},
    {"a": "gapped", "b": "col gapped", "out": "gapped", "c": "out", "beta": 1j},
    {"a": "batch_last", "b": "interleaved", "out": "batch_last", "conj": "ab"},
]


def _complex_family(shapes):
    plain = cycle(Case(*shape, dtype="complex64") for shape in shapes)
    for variant, case in zip(COMPLEX_VARIANTS, plain, strict=False):
        yield replace(case, **variant)
    for variant, case in zip(COMPLEX_BATCHES, plain, strict=False):
        yield replace(case, batch=case.batch or (3,), **variant)


COMPLEX_LISTS = {f"complex_{name}": list(_complex_family(SHAPES[name])) for name in SHAPES}


def symmetric(n, k, batch=(), **variant):
    return Case(n, n, k, batch, **{"mirror": "b", **variant})


# (n, k, batch). The first have from one to four tiles of 128 along a side, and up to seven of 64.
SYMMETRIC_SHAPES = [
    (136, 72),
    (67, 93),
    (257, 33),
    (256, 40),
    (72, 1032),
    (392, 8),
    (130, 40, (3,)),
]
SMALL_SYMMETRIC_SHAPES = [
    (8, 16, (130,)),
    (3, 3, (1001,)),
    (31, 29, (9,)),
    (16, 4104),
    (5, 3001),
    (1, 3007),
    (12, 12, (3, 11)),
]

SYMMETRIC_TYPES = [
    *({"dtype": dtype} for dtype in (*FLOATS, *COMPLEX)),
    {"dtype": "complex64", "conj": "a"},
    {"dtype": "complex128", "conj": "b"},
]

# x @ x.T and x.T @ x by views, and then by flags.
ORIENTATIONS = [{}, {"a": "col"}, {"trans": "b"}, {"trans": "a"}, {"trans": "abc"}]

SYMMETRIC_C = {"mirror": "bc", "c": "full", "alpha": 0.3, "beta": -1.7}

SYMMETRIC_VARIANTS = [
    *({**SYMMETRIC_C, **kind} for kind in SYMMETRIC_TYPES),
    {"mirror": "bc", "c": "out", "a": "col"},
    {"mirror": "bc", "c": "out", "out": "col padded", "dtype": "complex64", "conj": "b"},
    {**SYMMETRIC_C, "term": "col", "term_dtype": "float64", "activation": "silu"},
    {**SYMMETRIC_C, "alpha": 0.3 + 1j, "beta": 0.7j, "dtype": "complex64", "conj": "ab"},
    {"out_dtype": "float16", "a": "col"},
    {"out_dtype": "bfloat16", "dtype": "float64"},
    {"out_dtype": "float32", "dtype": "float16"},
    {"out_dtype": "complex64", "dtype": "complex128", "conj": "a"},
    {"out_dtype": "complex64", "conj": "a"},
    {"alpha": 1 - 2j},
    {"precision": "ieee"},
    {"precision": "tf32", "a": "col"},
    {"precision": "half", "dtype": "float16"},
    {"alpha": -0.5, "activation": "relu"},
    {"alpha": 0.01, "activation": "gelu", "a": "col"},
    {"a": "strided", "out": "col"},
    {"a": "reversed", "out": "strided"},
    {"a": "col padded", "out": "upside_down", "shifted": "a"},
    {"out": "padded", "shifted": "out"},
    {"c": "out", "beta": 0.0},
    {"trap": "not_finite"},
    # The sums of these are symmetric, but the results are not.
    FUSED,
    {"c": "out", "a": "col"},
    {"c": "out", "dtype": "float64", "trans": "bc"},
    {"bias": "row", "activation": "relu"},
    {"c": "column", "bias": "row", "alpha": -2.0, "trans": "b"},
    {"dtype": "complex64", "conj": "a", "trans": "a", **COMPLEX_FUSED},
    {"dtype": "complex128", "conj": "b", "alpha": 1j},
    {"dtype": "complex64", "conj": "b", "c": "out"},
]


def _symmetric_family(shapes, types):
    for (shape, kind), way in zip(product(shapes, types), cycle(ORIENTATIONS)):
        yield symmetric(*shape, **kind, **way)
    for variant, shape in zip(SYMMETRIC_VARIANTS, cycle(shapes)):
        yield symmetric(*shape, **variant)


SYMMETRIC_LISTS = {
    "symmetric": list(_symmetric_family(SYMMETRIC_SHAPES, SYMMETRIC_TYPES)),
    "symmetric_small": list(_symmetric_family(SMALL_SYMMETRIC_SHAPES, SYMMETRIC_TYPES)),
    "symmetric_aligned": [
        replace(case, dtype=dtype, a=f"{case.a} aligned")
        for case, dtype in zip(_symmetric_family(SYMMETRIC_SHAPES, [{}]), cycle(FLOATS[:2]))
        if case.dtype == "float32"
    ]
    + [  # enough tiles for mirroring to save a round of them
        symmetric(136, 200, (40,), dtype="float16", a="col", alpha=0.5),
        symmetric(131, 200, (40,), dtype="bfloat16", out_dtype="float32", out="col"),
    ],
}

CASES |= COMPLEX_LISTS | SYMMETRIC_LISTS

CASES["edge"] = [
    *(Case(16, 16, 0, dtype=dtype) for dtype in FLOATS),
    Case(5, 130, 0, (2,), **FUSED, activation="relu"),
    Case(5, 7, 0, c="out", beta=2.0),
    Case(0, 5, 3),
    Case(5, 0, 3, **FUSED),
    Case(4, 5, 3, (0,)),
    Case(4, 5, 3, (2, 0, 3)),
    *(Case(1, 1, 1, (65536,), dtype=dtype) for dtype in FLOATS),
    Case(2, 1, 2, (70001,), **FUSED),
    Case(1, 1, 1, trap="eleven_bits_and_a_half"),
    Case(1, 1, 2, dtype="float16", trap="overflowing_partial_sums"),
    Case(48, 40, 8192, dtype="float16", trap="overflowing_partial_sums"),
    *(
        Case(m, n, k, dtype=dtype, a=layout, b=layout, out=layout)
        for m, n, k in product((1, 40), repeat=3)
        for dtype, layout in (("float32", "wild"), ("float16", "col wild"))
    ),
    Case(5, 4, 3, (2, 3, 2), a="padded", b="gapped", out="interleaved", **FUSED),
    Case(35, 34, 33, (2, 1, 3), a="reversed", out="batch_last", shared="b"),
    Case(3, 2, 4, (1,) * 12 + (2, 3)),
    *(Case(5, 7, 0, dtype=dtype, **COMPLEX_FUSED) for dtype in COMPLEX),
    Case(0, 5, 3, dtype="complex64", conj="ab"),
    Case(1, 1, 1, (65536,), dtype="complex64", conj="b"),
    *(
        Case(m, n, k, dtype="complex64", a="wild", b="col wild", out="wild", conj="a")
        for m, n, k in product((1, 40), repeat=3)
    ),
    *(
        Case(m, n, 75, dtype=dtype, a=layout, b=layout, conj=conj, **epilogue)
        for (m, n), layout in product(((53, 1), (1, 70)), ("", "col padded"))
        for dtype, conj, epilogue in (("complex64", "a", {}), ("complex128", "b", COMPLEX_FUSED))
    ),
    symmetric(16, 0, c="out", beta=2.0),
    symmetric(0, 16),
    symmetric(40, 1, a="wild"),
    symmetric(1, 1, (3000,), dtype="complex128", conj="a"),
    symmetric(35, 9, (2, 3, 2), a="interleaved", out="gapped"),
]

# Big enough for the planners to choose their fastest routes, and for several rounds of tiles.
CASES["large"] = [
    Case(127, 127, 128, (35,), "float16", trans="a"),
    Case(45, 1025, 114, (26,), "bfloat16", shifted="out"),
    Case(1100, 1030, 1050, trans="b", **FUSED),
    Case(1025, 1023, 515, dtype="float16"),
    Case(515, 1031, 600, dtype="float64", trans="a"),
    Case(260, 270, 16400, trans="a"),
    Case(300, 260, 280, (5,), dtype="bfloat16", out_dtype="float32"),
    Case(2200, 2056, 200, dtype="float16", trans="b", bias="row", activation="relu"),
    Case(1416, 392, 328, (7,), dtype="bfloat16", trans="a", shared="b", c="out"),
    Case(96, 100, 72, (700,), trans="b"),
    Case(61, 4100, 3000),
    Case(2, 2, 2, (300_001,)),
    Case(2_200_001, 1, 2),
    Case(1, 2_200_001, 1, dtype="float16"),
    Case(4, 3, 600_001, trans="a"),
    Case(5, 2050, 2100, trans="b"),
    Case(15, 20011, 530, trans="b", **FUSED),
    Case(1901, 11, 2005, trans="a", c="out", beta=2.0),
    Case(9, 20011, 777, dtype="float16", out_dtype="float32", **FUSED),
    Case(16, 9001, 1301, dtype="bfloat16", trans="b", trap="not_finite"),
]
