"""Results that a person can read: tables, findings and figures, from plain named arrays.

Findings rest on *effects*: each coefficient times its feature's standard deviation, so that units
do not matter. An effect below 1e-4 of the largest counts as none, and tasks without samples are
left out. With a non-linear kernel, two tasks' similarity is the correlation of their scores on up
to 1,000 stored samples. A plot draws the 50 strongest features.

**Clusters** are sought among 4 to 1,000 tasks, by average linkage, with up to 10 groups. They are
reported only if their mean silhouette is at least 0.5, and beats that of 99 draws (19, past 200
tasks) from one Gaussian with the tasks' covariance.

**Outliers** are the tasks that use a part under `column_sparse`, if they are fewer than half.
Otherwise, among 5 tasks or more, an outlier's distance from the nearest cluster's median is over 3
times the median distance, 5 robust standard deviations above it, and over a quarter of the tasks'
median distance from their overall median. Under random effects, an outlier has a coefficient far
from the others' median, allowing for its posterior error and for the number of coefficients.
"""
