"""Writing a solve's problem, point and witness as a file that `mtlopt.recheck` confirms.

Nothing here is trusted: a mistake in a witness makes the checker refuse the file.
"""
