"""Names for the array types that cross package boundaries."""

from typing import Any

from numpy.typing import NDArray

# OpenCV's stubs return arrays of any type, so these names document rather than enforce.
type Image = NDArray[Any]
"""uint8, (rows, columns) for mono or (rows, columns, 3) in BGR order."""

type Floats = NDArray[Any]
type Mask = NDArray[Any]
