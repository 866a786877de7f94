"""Facts that every layer shares: dtypes, errors, targets and the native calling convention."""

import time

IMPORTED_AT = time.time_ns()  # The compile cache does not trust a source file that has changed since.
