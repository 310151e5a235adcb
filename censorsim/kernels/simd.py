"""Vectors of eight doubles for numba, which LLVM maps onto the processor's registers.

The compiler does not vectorise a Kalman filter across λ or keep a matrix tile in registers by
itself. A `Vector` supports + − × ÷ with vectors and floats. An index is a tuple. Bounds are not
checked, so callers must pad their arrays.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from censorsim.kernels.jit import helper

LANES = 8
Vector = Any
CONTRACT = ("contract",)
LOG2_E, SQRT_2 = 1.4426950408889634, 1.4142135623730951
# Their sum is log 2, and the first one's product with an exponent is exact.
LOG_2_HIGH, LOG_2_LOW = 0.6931471803691238, 1.9082149292705877e-10
EXPONENT_ROUNDER = 1.5 * 2.0**52 + 1023  # Adding it to k leaves round(k) + 1023 in the lowest bits.


class VectorType(types.Type):
    """The numba type of a vector of doubles."""

    def __init__(self, lanes: int) -> None:
        super().__init__(f"Vector{lanes}")
        self.llvm_type = ir.VectorType(ir.DoubleType(), lanes)


@register_model(VectorType)
class VectorModel(models.PrimitiveModel):
    """Stores a `VectorType` as an LLVM vector."""

    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, numba_type.llvm_type)


VECTOR, QUARTET = VectorType(LANES), VectorType(4)
LLVM_VECTOR, LLVM_INTEGERS = VECTOR.llvm_type, ir.VectorType(ir.IntType(64), LANES)
ZERO = LLVM_VECTOR([0.0] * LANES)


class Emitter:
    """Emits the LLVM instructions of one primitive. `position` is the index of an argument."""

    def __init__(self, context: Any, builder: Any, argument_types: Any, values: Any) -> None:
        self.context = context
        self.builder = builder
        self.argument_types = argument_types
        self.values = values

    def shuffle(self, a: Any, b: Any, lanes: list[int]) -> Any:
        mask = ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), lanes)
        return self.builder.shuffle_vector(a, b, mask)

    def fill_lanes(self, scalar: Any, llvm_type: Any) -> Any:
        first_lane = self.builder.insert_element(llvm_type(ir.Undefined), scalar, ir.IntType(32)(0))
        return self.shuffle(first_lane, first_lane, [0] * llvm_type.count)

    def broadcast(self, scalar: Any) -> Any:
        """Return `scalar` in every lane of the last vector argument's type, or of a `VECTOR`."""
        vector_types = [t for t in self.argument_types if isinstance(t, VectorType)] or [VECTOR]
        return self.fill_lanes(scalar, vector_types[-1].llvm_type)

    def get_vector(self, position: int) -> Any:
        """Return an argument as a vector, broadcasting it if it is a scalar."""
        if isinstance(self.argument_types[position], VectorType):
            return self.values[position]
        value = self.context.cast(
            self.builder, self.values[position], self.argument_types[position], types.float64
        )
        return self.broadcast(value)

    def get_address(self, position: int, row_offset: int = 0) -> Any:
        """Return a pointer into the array argument at `position`, at the next argument's index."""
        array = self.context.make_array(self.argument_types[position])(
            self.context, self.builder, self.values[position]
        )
        index = cgutils.unpack_tuple(self.builder, self.values[position + 1])
        index[0] = self.builder.add(index[0], index[0].type(row_offset))
        return cgutils.get_item_pointer(
            self.context, self.builder, self.argument_types[position], array, index
        )

    def load(self, position: int, row_offset: int = 0, llvm_type: Any = LLVM_VECTOR) -> Any:
        pointer = self.builder.bitcast(
            self.get_address(position, row_offset), llvm_type.as_pointer()
        )
        return self.builder.load(pointer, align=8)

    def store(self, value: Any, position: int, row_offset: int = 0) -> None:
        pointer = self.builder.bitcast(
            self.get_address(position, row_offset), value.type.as_pointer()
        )
        self.builder.store(value, pointer, align=8)

    def call_masked(
        self,
        name: str,
        return_type: Any,
        leading_arguments: list[Any],
        trailing_arguments: list[Any],
    ) -> Any:
        """Emit LLVM's masked load or store. The last argument is the number of active lanes."""
        count = self.fill_lanes(self.values[-1], LLVM_INTEGERS)
        mask = self.builder.icmp_signed("<", LLVM_INTEGERS(list(range(LANES))), count)
        pointer = self.builder.bitcast(self.get_address(0), LLVM_VECTOR.as_pointer())
        arguments = [*leading_arguments, pointer, ir.IntType(32)(8), mask, *trailing_arguments]
        function_type = ir.FunctionType(return_type, [arg.type for arg in arguments])
        name = f"llvm.masked.{name}.v{LANES}f64.p0"
        function = cgutils.get_or_insert_function(self.builder.module, function_type, name)
        return self.builder.call(function, arguments)

    def sum_lane_groups(self, vectors: list[Any], group_size: int) -> list[Any]:
        """Sum each vector's groups of `group_size` adjacent lanes, pairwise.

        `group_size` vectors share one result, in which the sums of the k-th are lane k of each
        group.
        """
        for level in range(group_size.bit_length() - 1):
            width = 2**level
            left = [k if k // width % 2 == 0 else k - width + LANES for k in range(LANES)]
            right = [k + width for k in left]
            vectors = [
                self.builder.fadd(self.shuffle(a, b, left), self.shuffle(a, b, right))
                for a, b in zip(vectors[::2], vectors[1::2], strict=True)
            ]
        return vectors

    def add_product(self, total: Any, a: Any, b: Any) -> Any:
        return self.builder.fadd(total, self.builder.fmul(a, b, flags=CONTRACT), flags=CONTRACT)

    def subtract_product(self, total: Any, a: Any, b: Any) -> Any:
        return self.builder.fsub(total, self.builder.fmul(a, b, flags=CONTRACT), flags=CONTRACT)


def define_primitive(return_type: Any) -> Callable[[Callable[[Emitter], Any]], Any]:
    """Return a decorator that makes an emitting function callable from kernels."""

    def define(emit: Callable[[Emitter], Any]) -> Any:
        def infer_signature(_: Any, *argument_types: Any) -> Any:
            def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
                values = cgutils.unpack_tuple(builder, packed[0])
                result = emit(Emitter(context, builder, argument_types, values))
                return context.get_dummy_value() if result is None else result

            return return_type(types.StarArgTuple.from_types(argument_types)), generate

        return intrinsic(infer_signature)

    return define


@define_primitive(VECTOR)
def broadcast(emitter: Emitter) -> Any:
    """broadcast(x): x in every lane."""
    return emitter.get_vector(0)


@define_primitive(types.none)
def prevent_unrolling(emitter: Emitter) -> None:
    """prevent_unrolling(): keep LLVM from unrolling the enclosing loop, at no run-time cost.

    In a loop of a few iterations, the remainder handling costs more than unrolling saves.
    """
    assembly = ir.InlineAsm(ir.FunctionType(ir.VoidType(), []), "", "", side_effect=True)
    emitter.builder.call(assembly, [], attrs=("convergent",))


@define_primitive(QUARTET)
def pack_quartet(emitter: Emitter) -> Any:
    """pack_quartet(a, b, c, d): a vector of four floats, for arithmetic and `store`."""
    vector = QUARTET.llvm_type(ir.Undefined)
    for lane, value in enumerate(emitter.values):
        vector = emitter.builder.insert_element(vector, value, ir.IntType(32)(lane))
    return vector


@define_primitive(VECTOR)
def load(emitter: Emitter) -> Any:
    """load(array, index): the eight values that start at `index`."""
    return emitter.load(0)


@define_primitive(QUARTET)
def load_quartet(emitter: Emitter) -> Any:
    """load_quartet(array, index): the four values that start at `index`."""
    return emitter.load(0, llvm_type=QUARTET.llvm_type)


@define_primitive(types.none)
def store(emitter: Emitter) -> None:
    """store(array, index, vector): write the vector's values from `index` on."""
    emitter.store(emitter.get_vector(2), 0)


@define_primitive(VECTOR)
def load_masked(emitter: Emitter) -> Any:
    """load_masked(array, index, count): `count` values and then zeros, reading no further."""
    return emitter.call_masked("load", LLVM_VECTOR, [], [ZERO])


@define_primitive(types.none)
def store_masked(emitter: Emitter) -> None:
    """store_masked(array, index, vector, count): write only the first `count` lanes."""
    emitter.call_masked("store", ir.VoidType(), [emitter.get_vector(2)], [])


@define_primitive(types.float64)
def load_scalar(emitter: Emitter) -> Any:
    """load_scalar(array, index): one value, without numba's check for a negative index."""
    return emitter.builder.load(emitter.get_address(0))


@define_primitive(types.none)
def store_scalar(emitter: Emitter) -> None:
    """store_scalar(array, index, x): write one value, without the check for a negative index."""
    emitter.store(emitter.values[2], 0)


@define_primitive(types.float64)
def load_flag(emitter: Emitter) -> Any:
    """load_flag(flags, index): 0.0 or 1.0, without the branch of a conversion from bool."""
    return emitter.builder.uitofp(emitter.builder.load(emitter.get_address(0)), ir.DoubleType())


@define_primitive(types.float64)
def multiply_add(emitter: Emitter) -> Any:
    """multiply_add(a, b, c): a × b + c for floats, fusing this product even if c is another."""
    double = ir.DoubleType()
    function_type = ir.FunctionType(double, [double] * 3)
    name = "llvm.fmuladd.f64"
    function = cgutils.get_or_insert_function(emitter.builder.module, function_type, name)
    return emitter.builder.call(function, emitter.values)


@define_primitive(types.float64)
def sum_lanes(emitter: Emitter) -> Any:
    """sum_lanes(vector): the sum of the lanes of a vector or a quartet, added pairwise."""
    vector = emitter.get_vector(0)
    for half in (4, 2, 1)[vector.type.count < LANES :]:
        lanes = list(range(2 * half))
        vector = emitter.builder.fadd(
            emitter.shuffle(vector, vector, lanes[:half]),
            emitter.shuffle(vector, vector, lanes[half:]),
        )
    return emitter.builder.extract_element(vector, ir.IntType(32)(0))


@define_primitive(VECTOR)
def clip(emitter: Emitter) -> Any:
    """clip(vector, low, high); NaN stays NaN."""
    vector, low, high = (emitter.get_vector(position) for position in range(3))
    vector = emitter.builder.select(emitter.builder.fcmp_ordered("<", vector, low), low, vector)
    return emitter.builder.select(emitter.builder.fcmp_ordered(">", vector, high), high, vector)


@define_primitive(VECTOR)
def select_positive(emitter: Emitter) -> Any:
    """select_positive(test, a, b): a in the lanes where test > 0, and b in the others."""
    return emitter.builder.select(
        emitter.builder.fcmp_ordered(">", emitter.get_vector(0), ZERO),
        *map(emitter.get_vector, (1, 2)),
    )


@define_primitive(VECTOR)
def shift_into_exponent(emitter: Emitter) -> Any:
    """shift_into_exponent(vector): the doubles whose exponent fields are the lanes' lowest bits."""
    bits = emitter.builder.shl(
        emitter.builder.bitcast(emitter.get_vector(0), LLVM_INTEGERS), LLVM_INTEGERS([52] * LANES)
    )
    return emitter.builder.bitcast(bits, LLVM_VECTOR)


@define_primitive(VECTOR)
def extract_exponent(emitter: Emitter) -> Any:
    """extract_exponent(vector): ⌊log₂ x⌋ for each lane x, which must be positive and normal."""
    builder = emitter.builder
    bits = builder.bitcast(emitter.get_vector(0), LLVM_INTEGERS)
    fields = builder.lshr(bits, LLVM_INTEGERS([52] * LANES))
    # AVX2 cannot convert 64-bit integers, so each field becomes the low bits of a double.
    base = builder.bitcast(LLVM_VECTOR([2.0**52] * LANES), LLVM_INTEGERS)
    shifted = builder.bitcast(builder.or_(fields, base), LLVM_VECTOR)
    return builder.fsub(shifted, LLVM_VECTOR([2.0**52 + 1023] * LANES))


@define_primitive(types.none)
def store_totals(emitter: Emitter) -> None:
    """store_totals(array, index, vectors): write the sum of each of up to eight vectors."""
    vectors = cgutils.unpack_tuple(emitter.builder, emitter.values[2])
    (sums,) = emitter.sum_lane_groups(vectors + [ZERO] * (LANES - len(vectors)), LANES)
    emitter.store(emitter.shuffle(sums, sums, list(range(len(vectors)))), 0)


def define_arithmetic(vector_type: VectorType, name: str, instruction: str) -> None:
    """Overload the operator `name` and its in-place form with an LLVM instruction."""

    def infer_type(a: Any, b: Any) -> Any:
        return vector_type if vector_type in (a, b) else None

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        emitter = Emitter(context, builder, signature.args, values)
        return getattr(builder, instruction)(*map(emitter.get_vector, (0, 1)), flags=CONTRACT)

    for function in (getattr(operator, name), getattr(operator, "i" + name)):
        type_callable(function)(lambda _: infer_type)
        for other_type in (vector_type, types.Number):
            for operand_types in {(vector_type, other_type), (other_type, vector_type)}:
                lower_builtin(function, *operand_types)(emit)


def define_operators(*vector_types: VectorType) -> None:
    """Overload + − × ÷ for each of `vector_types`."""
    instructions = {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}
    for vector_type in vector_types:
        for name, instruction in instructions.items():
            define_arithmetic(vector_type, name, instruction)


define_operators(VECTOR, QUARTET)


@helper
def round_down(count: int) -> int:
    """Return the largest multiple of eight that is at most `count`."""
    return count & -LANES


@helper
def round_up(count: int) -> int:
    """Return the smallest multiple of eight that is at least `count`."""
    return round_down(count + LANES - 1)


@helper
def split_exp(u: Vector) -> tuple[Vector, Vector]:
    """Return 2ᵏ and expm1(r), where u = k·log 2 + r and |u| ≤ 700."""
    shifted = u * LOG2_E + EXPONENT_ROUNDER
    k = shifted - EXPONENT_ROUNDER
    r = u - k * LOG_2_HIGH - k * LOG_2_LOW
    r2 = r * r
    r4 = r2 * r2
    low = (1 / 2 + r * (1 / 6)) + r2 * (1 / 24 + r * (1 / 120))
    middle = (1 / 720 + r * (1 / 5040)) + r2 * (1 / 40320 + r * (1 / 362880))
    high = (1 / 3628800 + r * (1 / 39916800)) + r2 * (1 / 479001600 + r * (1 / 6227020800))
    return shift_into_exponent(shifted), r + r2 * (low + r4 * (middle + r4 * high))


@helper
def compute_exp(x: Vector) -> Vector:
    """Return exp(x) with x clipped to ±300, so that products neither overflow nor underflow."""
    power, expm1_remainder = split_exp(clip(x, -300.0, 300.0))
    return power * expm1_remainder + power


@helper
def compute_log(x: Vector) -> Vector:
    """Return log(x) for 1e-300 ≤ x ≤ 1e300.

    For x = 2ᵏ(1 + f) and s = f/(2 + f), log(1 + f) = 2·atanh s = f − s(f − 2s²/3 − 2s⁴/5 − …).
    """
    k = extract_exponent(x * SQRT_2)
    f = x * shift_into_exponent(EXPONENT_ROUNDER - k) - 1.0
    s = f / (2.0 + f)
    s2 = s * s
    s4 = s2 * s2
    s8 = s4 * s4
    low = (2 / 3 + s2 * (2 / 5)) + s4 * (2 / 7 + s2 * (2 / 9))
    middle = (2 / 11 + s2 * (2 / 13)) + s4 * (2 / 15 + s2 * (2 / 17))
    series = s2 * (low + s8 * (middle + s8 * (2 / 19 + s2 * (2 / 21))))
    return k * LOG_2_HIGH + (f - (s * (f - series) - k * LOG_2_LOW))


@helper
def compute_tanh(x: Vector) -> Vector:
    """Return tanh(x) to a few ULP, with one division.

    For x = k·log(2)/2 + r and tanh r = odd/even, tanh x = (h + odd)/(h + even), where
    h = (2ᵏ − 1)(even + odd)/2. The ratio odd/even interpolates tanh at ten Chebyshev nodes of
    |r| ≤ log(2)/4, with a relative error below 1e-17.
    """
    x = clip(x, -20.0, 20.0)
    shifted = x * (2 * LOG2_E) + (EXPONENT_ROUNDER - 1.0)
    r = x - (shifted - (EXPONENT_ROUNDER - 1.0)) * (0.5 / LOG2_E)
    r2, factor = r * r, shift_into_exponent(shifted) - 0.5
    odd = ((r2 + 105.0675921685568) * r2 + 945.709805014241) * r
    even = (15.006757279990564 * r2 + 420.3041938399642) * r2 + 945.709805014241
    total = even + odd
    return (factor * total + odd) / (factor * total + even)
