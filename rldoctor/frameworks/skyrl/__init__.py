"""SkyRL: the `skyrl` package, and `skyrl_train`, which came before it and was configured through Hydra."""

from rldoctor.plugin import Framework

framework = Framework("skyrl", "SkyRL", __name__, former_modules=("skyrl_train",))
