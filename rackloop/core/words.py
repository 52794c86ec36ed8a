"""Machine-word operations for kernels, which numba does not offer itself.

Words are int64 throughout, since numba makes a float of a signed and an unsigned operand.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from rackloop.core.arrays import Bytes

# Spare bytes after any text that is read a word at a time.
PADDING = 32

_WORD = ir.IntType(64)
_DOUBLE_WORD = ir.IntType(128)
_ZERO_IS_ALLOWED = ir.Constant(ir.IntType(1), 0)


def padded(data: bytes | memoryview | Bytes) -> Bytes:
    """A copy of `data`, followed by PADDING newlines."""
    text = np.empty(len(data) + PADDING, np.uint8)
    text[:-PADDING] = np.frombuffer(data, np.uint8)
    text[-PADDING:] = ord("\n")
    return text


def _on_words(generate: Callable[..., Any], operands: int) -> tuple[Any, Callable[..., Any]]:
    signature = types.int64(*[types.int64] * operands)
    return signature, lambda _context, builder, _signature, words: generate(builder, *words)


def _word_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    text = context.make_array(signature.args[0])(context, builder, arguments[0])
    if numba.config.BOUNDSCHECK:
        for offset in (0, 7):
            position = builder.add(arguments[1], _WORD(offset))
            cgutils.do_boundscheck(context, builder, position, text.nitems)
    return builder.bitcast(builder.gep(text.data, [arguments[1]]), _WORD.as_pointer())


def _load_word(_: Any, text: Any, position: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_word_pointer(context, builder, signature, arguments), align=1)

    return types.int64(text, types.int64), generate


def _store_word(_: Any, text: Any, position: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _word_pointer(context, builder, signature, arguments), align=1)

    return types.void(text, types.int64, types.int64), generate


def _prefetch(_: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        for_reading, keep_close, of_data = map(cgutils.int32_t, (0, 3, 1))
        kind = ir.FunctionType(ir.VoidType(), [address.type, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, for_reading, keep_close, of_data])

    return types.void(array, types.int64), generate


def _high_product(_: Any, left: Any, right: Any) -> Any:
    def generate(builder: Any, *words: Any) -> Any:
        product = builder.mul(*(builder.zext(word, _DOUBLE_WORD) for word in words))
        return builder.trunc(builder.lshr(product, _DOUBLE_WORD(64)), _WORD)

    return _on_words(generate, 2)


def _below(_: Any, left: Any, right: Any) -> Any:
    return _on_words(lambda code, a, b: code.zext(code.icmp_unsigned("<", a, b), _WORD), 2)


def _plus(_: Any, left: Any, right: Any) -> Any:
    return _on_words(lambda code, a, b: code.add(a, b), 2)


def _minus(_: Any, left: Any, right: Any) -> Any:
    return _on_words(lambda code, a, b: code.sub(a, b), 2)


def _product(_: Any, left: Any, right: Any) -> Any:
    return _on_words(lambda code, a, b: code.mul(a, b), 2)


def _shift_right(_: Any, word: Any, places: Any) -> Any:
    return _on_words(lambda code, a, b: code.lshr(a, b), 2)


def _leading_zeros(_: Any, word: Any) -> Any:
    return _on_words(lambda code, a: code.ctlz(a, _ZERO_IS_ALLOWED), 1)


def _trailing_zeros(_: Any, word: Any) -> Any:
    return _on_words(lambda code, a: code.cttz(a, _ZERO_IS_ALLOWED), 1)


def _bits_of(_: Any, value: Any) -> Any:
    return types.int64(types.float64), lambda _c, code, _s, values: code.bitcast(values[0], _WORD)


def _float_of(_: Any, bits: Any) -> Any:
    double = ir.DoubleType()
    return types.float64(types.int64), lambda _c, code, _s, words: code.bitcast(words[0], double)


# Eight bytes at any position, the first in the low bits.
load_word: Callable[[Bytes, int], int] = intrinsic(_load_word)
store_word: Callable[[Bytes, int, int], None] = intrinsic(_store_word)

# Start to bring an element into the processor's cache.
prefetch: Callable[[np.ndarray, int], None] = intrinsic(_prefetch)

# These wrap around. With numba's own operators, overflow is undefined.
plus: Callable[[int, int], int] = intrinsic(_plus)
minus: Callable[[int, int], int] = intrinsic(_minus)
product: Callable[[int, int], int] = intrinsic(_product)

# These read their operands as unsigned.
high_product: Callable[[int, int], int] = intrinsic(_high_product)
below: Callable[[int, int], int] = intrinsic(_below)
shift_right: Callable[[int, int], int] = intrinsic(_shift_right)
leading_zeros: Callable[[int], int] = intrinsic(_leading_zeros)
trailing_zeros: Callable[[int], int] = intrinsic(_trailing_zeros)

bits_of: Callable[[float], int] = intrinsic(_bits_of)
float_of: Callable[[int], float] = intrinsic(_float_of)
