"""From an ordinary NumPy function to a formula, for `curve_fit`.

The function is called with its real data and with stand-ins for its parameters. NumPy computes whatever
holds no parameter; the rest is recorded on a tape, which is cheap enough to record anew for every fit.
"""
