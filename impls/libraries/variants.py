"""The names under which the adapters register, and what each supports."""

from functools import partial

import metricbench as mb

# ignite takes no process group, and keeps its state on the CPU unless it is told otherwise.
ignite = partial(mb.implementation, name="ignite")
ignite_device = partial(mb.implementation, name="ignite-device", devices=("cuda",))

torchmetrics = partial(mb.implementation, name="torchmetrics", subgroups=True)
torchmetrics_novalidate = partial(mb.implementation, name="torchmetrics-novalidate", subgroups=True)

torcheval = partial(mb.implementation, name="torcheval", subgroups=True)
