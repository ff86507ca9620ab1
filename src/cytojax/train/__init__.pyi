from .config import TrainConfig as TrainConfig
from .loop import Trained as Trained
from .loop import fit as fit
from .step import Loss as Loss
from .step import Task as Task
from .step import TrainState as TrainState
from .step import init_state as init_state
from .step import train_step as train_step
