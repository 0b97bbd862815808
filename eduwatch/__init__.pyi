from .api.algorithms import Algorithm, Clusterer, OutlierDetector, Predictor, RuleLearner, Segmenter, Skip
from .api.connectors import (
    Change,
    Connector,
    Cursor,
    Deletion,
    Notice,
    ReadRequest,
    Snapshot,
    Update,
    get_secret,
)
from .api.dataset import Dataset
from .api.details import Chart, Details
from .api.hooks import hookimpl
from .api.notifiers import DeliveryError, Message, MessageAlert, MessageStudent, Notifier
from .api.results import Clusters, Outliers, Predictions, Segments
from .api.rule import Label, Rule, Target
from .api.ruleset import Points, RuleSet
from .api.tree import Fork, Tree, categories
from .conditions import literal, quote_name
from .errors import Problem
from .metrics import compute_adjusted_rand_index
from .readers.database import connect_database
from .readers.reader import TextTable, read_chunks

__all__ = [
    "Algorithm",
    "Change",
    "Chart",
    "Clusterer",
    "Clusters",
    "Connector",
    "Cursor",
    "Dataset",
    "Deletion",
    "DeliveryError",
    "Details",
    "Fork",
    "Label",
    "Message",
    "MessageAlert",
    "MessageStudent",
    "Notice",
    "Notifier",
    "OutlierDetector",
    "Outliers",
    "Points",
    "Predictions",
    "Predictor",
    "Problem",
    "ReadRequest",
    "Rule",
    "RuleLearner",
    "RuleSet",
    "Segmenter",
    "Segments",
    "Skip",
    "Snapshot",
    "Target",
    "TextTable",
    "Tree",
    "Update",
    "categories",
    "compute_adjusted_rand_index",
    "connect_database",
    "get_secret",
    "hookimpl",
    "literal",
    "quote_name",
    "read_chunks",
]
