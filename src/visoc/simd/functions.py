"""Our own approximations. They use only IEEE add, multiply and divide, so every CPU gives the same bits."""

from visoc.simd.primitives import round_half_even
from visoc.simd.vector import Vec, f32, i32, intrinsic

_LOG2_E = 1.4426950408889634
# 2**t - 1 on [-0.5, 0.5], highest power first, without the constant term.
_EXP2 = (0.0013216848752918599, 0.009666797339463601, 0.055508345649076585, 0.24022317585735894, 0.6931469373959276)


def exp(x: Vec) -> Vec:
    """Within 6e-6, relative, for |x| up to 80, and constant beyond; never denormal or infinite."""
    power = x.clip(-80.0, 80.0) * _LOG2_E
    whole = round_half_even(power)
    rest = power - whole.to(f32)
    series = rest * _EXP2[0]
    for coefficient in _EXP2[1:]:
        series = (series + coefficient) * rest
    return ((series + 1.0).view(i32) + (whole << 23)).view(f32)


def sigmoid(x: Vec) -> Vec:
    return 1.0 / (exp(-x) + 1.0)


def silu(x: Vec, knee: Vec, floor: Vec, one: Vec) -> Vec:
    """With the constants of `graph.folding.silu_steps`, in half the instructions that `x * sigmoid(x)` takes."""
    root = x.min(knee) - knee
    decay = root * root + floor
    for _ in range(5):
        decay = decay * decay
    return x / (decay + one)


def sqrt(x: Vec) -> Vec:
    """Correctly rounded, as IEEE requires of every CPU."""
    return intrinsic(f"llvm.sqrt.{x.suffix}", x.dtype, x.lanes, x)
