"""The part of `lang.intrinsics` that needs sm_90 or later."""
