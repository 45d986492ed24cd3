"""The one assessment of a batch: which columns are at fault, and whether the rows have moved."""

from rrl._batch.assessment import Assessment as Assessment
from rrl._batch.assessment import assess as assess
from rrl._batch.assessment import check_batch as check_batch
from rrl._batch.faults import BatchCheck as BatchCheck
from rrl._batch.faults import Fault as Fault
from rrl._batch.faults import undo as undo
from rrl._batch.profile import LEAST_ROWS as LEAST_ROWS
from rrl._batch.profile import Profile as Profile
