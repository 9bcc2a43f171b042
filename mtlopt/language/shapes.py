"""NumPy's rules for shapes, where a side that only the data can give is None."""

from typing import TypeGuard

#: None where not even the number of axes is known.
Known = tuple[int | None, ...] | None


def is_known(shape: Known) -> TypeGuard[tuple[int, ...]]:
    return shape is not None and None not in shape


def shown(shape: Known) -> str:
    return str(shape).replace("None", "?")


def broadcast(expression: object, left: Known, right: Known) -> Known:
    if left is None or right is None:
        return None
    axes, sides = max(len(left), len(right)), list[int | None]()
    for pair in zip(*((1,) * (axes - len(shape)) + shape for shape in (left, right)), strict=True):
        if len(long := set(pair) - {1, None}) > 1:
            raise ValueError(
                f"in {expression}, the shapes {shown(left)} and {shown(right)} do not broadcast"
            )
        sides.append(long.pop() if long else None if None in pair else 1)
    return tuple(sides)


def matmul(expression: object, left: Known, right: Known) -> Known:
    if left is None or right is None:
        return None
    if not (left and right):
        raise ValueError(f"in {expression}, one side is a number: multiply by it with *")
    if left[-1] != right[0] and None not in (left[-1], right[0]):
        raise ValueError(
            f"in {expression}, the shapes {shown(left)} and {shown(right)} do not multiply: "
            f"{left[-1]} columns meet {right[0]} rows"
        )
    return left[:-1] + right[1:]


def reduced(total: object, operand: object, shape: Known, axis: int | None, keep: bool) -> Known:
    if shape is None:
        return None
    if axis is not None and axis not in range(-len(shape), len(shape)):
        raise ValueError(f"{total} has no such axis: {operand} has shape {shown(shape)}")
    gone = range(len(shape)) if axis is None else [axis % len(shape)]
    return tuple(1 if k in gone else n for k, n in enumerate(shape) if keep or k not in gone)
