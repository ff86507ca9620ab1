from .checkpoints import export_model as export_model
from .checkpoints import task_of as task_of
from .devices import enable_compilation_cache as enable_compilation_cache
from .hosts import Cluster as Cluster
from .pretrained import load_resnet as load_resnet
