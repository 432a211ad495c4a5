# FORWARDER
from analysis.annotation import readable_trees as readable_trees
