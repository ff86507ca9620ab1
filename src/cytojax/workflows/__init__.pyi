from .axons import run_axons as run_axons
from .axons import train_axons as train_axons
from .demo import run_demo as run_demo
from .evaluation import evaluate as evaluate
from .info import describe_file as describe_file
from .runner import Run as Run
from .spots import run_spots as run_spots
