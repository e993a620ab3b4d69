"""Where an output voxel (z, y, x) comes from. Branch-free arithmetic that Numba and Triton both compile.

Every distortion, and any of them after a flip or shift, has the form

    source = (matrix · position + shift) / divisor + origin

where the divisor is 1 except under the fisheye. A picture is a volume of depth 1.

A row of coefficients holds (matrix row, shift, origin) for each of z, y and x, then the lens: its centre
(z, y, x) in voxels and its curvature along each axis. For colour, a tint may follow: for each of red, green and
blue, the weights of the three and then a level to add.
"""

PER_AXIS = 5
LENS = 3 * PER_AXIS
COEFFICIENTS = LENS + 6
TINT = 12


def magnification(dz: float, dy: float, dx: float, kz: float, ky: float, kx: float, one: float) -> float:
    """1 / divisor at an offset from the lens's centre. A divisor of exactly 0 counts as 1.

    `one` is 1 in the others' precision. Given a literal, Numba would work in float64, which is slower.
    """
    divisor = one - kz * dz * dz - ky * dy * dy - kx * dx * dx
    return one / (divisor + (divisor == 0))


def source(
    z: float, y: float, x: float, mz: float, my: float, mx: float, shift: float, origin: float, zoom: float
) -> float:
    return (mz * z + my * y + shift + mx * x) * zoom + origin


def mixed(red: float, green: float, blue: float, r: float, g: float, b: float, level: float) -> float:
    return r * red + g * green + b * blue + level


def blend(near: float, far: float, fraction: float) -> float:
    return near + (far - near) * fraction
