"""A made-up gradient coil. Its even terms tell every patient position from every other."""

GRADIENT_FILE = """\
# A gradient coil for tests
test coil, Gx,y,z = 40/40 mT/m
0.25 m = R0, lnorm = 4? A(1,0) = B(1,1) = A(1,1) = 0;
0 = CoSyMode,
NO. TYPE      SPECTRUM    AXIS
  1 A( 3, 0)  -0.0800     z
  2 A( 5, 0)   0.0200     z
  3 A( 2, 0)   0.0300     z
101 A( 3, 1)  -0.1000     x
102 A( 5, 3)   0.0200     x
103 A( 2, 2)   0.0400     x
201 B( 3, 1)  -0.0600     y
202 B( 3, 3)   0.0300     y
203 A( 2, 0)  -0.0400     y
"""
