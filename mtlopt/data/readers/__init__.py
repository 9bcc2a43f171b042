"""Reading tasks, point sets and rows to predict from files.

**Delimited text** is separated by tabs, semicolons, commas, bars or spaces. Blank rows, a
byte-order mark and R's row names are dropped, and columns without a header are `x0`, `x1`, ... With
an unknown suffix, the first lines decide between this, ARFF, LIBSVM and a point set, whose first
line is `n d`.

**Missing values** are empty cells and `?`, and among numbers `NA`, `N/A`, `NaN`, `null` and `None`.
Among text, `NA` may be Namibia, so it is missing only where it is bare and the other values are
quoted, as R writes them. In a task column, `.`, `-`, `N/A` and `NULL` are missing, and among
numbered tasks so are `NA` and Stata's `.a`. In arrays, NaN, `None`, `NaT`, `pd.NA` and masked
entries are unobserved in a matrix of targets, and errors elsewhere.

**Identifiers.** Text is refused as an id if it has over 100 values, over 10 with few repeats, or
none repeated. A column is left out as row numbers only if its name and its values both say so,
since 1 to n may be time: distinct whole numbers under a name like `id` or `Unnamed: 0`, or
consecutive ones under a name like `index` or `obs`. List it in `features` to keep it.

**Folders.** Backups, side files, hidden files, `.xml`, `.md` and `.names` files are passed over, as
is a README or licence that does not open as data. Numbered parts, such as `part-0.parquet`, are one
table. So are Parquet partitions such as `site=north/`, whose folders become a column.

**ARFF.** A row's weight, as in `1.5,red,{3}`, is its sample weight, which balls and feature
selections refuse. Dates are text, and relational attributes are refused. A nominal feature gets a
column for each declared level, except that `{0,1}` stays one. Without `target`, the labels come
from the Mulan XML file of a like name, or else any in the folder that lists one of its columns, or
else MEKA's `-C 6` (the first six) or `-C -6` (the last). Labels that `target` leaves out are no
features.

**MATLAB and NumPy.** The pairs `X`/`Y`, `X`/`y`, `x`/`y`, `fea`/`gnd`, `feature`/`label` and
`data`/`target` are found, and so is `task_indexes`. A struct's field is `train.X`, or `X` if only
one struct has it. Arrays are transposed if only that makes the features and targets agree.

**LIBSVM.** Lists of labels, such as `1,4`, give a 0/1 task for each label, up to 250 million
samples times labels. Indices start at 1, unless `zero_based=True` or the first line counts the
samples, features and labels. `read_inputs` drops indices past the model's last.

**Workbooks** of several sheets, and R files of several tables, need `sheet=`. A merged cell holds
its value throughout. A formula is its stored result, and is refused if it has none; an error value
such as `#DIV/0!` is missing.

**Labelled codes** of Stata, SPSS, SAS and R. A code declared missing is missing. A fully labelled
column or a factor gives categories, and as tasks or classes they keep the order of their codes,
though an unordered factor in alphabetical order gives `temporal` none. A partly labelled column is
numbers, with a warning for a labelled value far from the rest. SAS's separate catalogue of labels
is not read.

**Later files.** A model remembers its file's options. `zero_based`, `decimal`, `thousands`,
`header=False` and a MATLAB `features` are tried first, and the others only if the file cannot be
read without them. An option that you give always holds.

**Edge lists** may have `#` comments, and a header that names `source` and `target`, `from` and
`to`, `parent` and `child`, `node1` and `node2`, or `task1` and `task2`, or whose third name is
`weight`. The edge weight is the column `weight`, or else a sole third column of numbers; one called
an id is passed over, and one called a distance, length or cost is refused. So are other numeric
columns, a first line that looks like an unknown header, and a repeated edge whose weights differ.

**Adjacency matrices** hold edge weights, not distances, and their diagonal is ignored. A graph's is
symmetric or a triangle, and a tree's rows are the parents. **GraphML** nodes go by their ids, or by
`name` or `label` if that matches more tasks or the ids are `n0`, `n1`, ...; a tree must be
directed.

**Newick.** A branch with no length has the weight 1, and a negative length is refused. At length 0,
an unnamed inner node is merged with its parent, and any other branch counts as a hundredth of the
shortest. A number on an inner node is a support value, and dropped, if it repeats or is not among
`tasks` (without `tasks`, if it is a fraction). A name on several inner nodes is dropped, or refused
if it is a task. NEXUS's `Translate` table is applied.
"""

from mtlopt.data.readers.inputs import read_inputs, read_points
from mtlopt.data.readers.training import read

__all__ = ["read", "read_inputs", "read_points"]
