"""Sums of terms: min sum_i w_i f_i(A_i x + c_i)."""
