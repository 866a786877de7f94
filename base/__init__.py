"""Facts that every layer shares: dtypes, errors, targets and the native calling convention."""
