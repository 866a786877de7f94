"""The kernels for which the order along an axis matters: scans, scatters, sorting and searching."""
