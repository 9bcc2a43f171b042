"""Best-subset selection: the k features that best keep the correlations between classes (CIP).

`labels` makes a `form` from the data. A method proposes a support, `repair` fits it, and `check`
values the fit and bounds all other supports, by weak duality on each part of a partition.
"""
