"""The judge of the kernel machines, rMTL and FrMTL."""
