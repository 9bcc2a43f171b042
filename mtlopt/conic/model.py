"""What a CVXPY model predicts: what a loss would, whose blocks have its variables' names."""

from collections.abc import Mapping

from mtlopt.arrays import Array, preview
from mtlopt.functions.function import Shape
from mtlopt.language.loss import Loss
from mtlopt.language.predictor import block_shapes, checked_predictor, require_shapes
from mtlopt.language.statement import Declaration
from mtlopt.models.base import Model
from mtlopt.sums.model import model_of


class Predictor:
    def __init__(self, predict: Loss, variables: Mapping[str, Shape]) -> None:
        self.loss = checked_predictor(predict, variables, "variable")
        if predict.intercept is False and "intercept" in variables:
            raise ValueError(
                f"predict={predict.name} has no intercept, but the model fits a variable of that "
                'name: give it intercept=True, or "shared" for one number'
            )
        self._declared = Declaration([self.loss])
        self._shapes = block_shapes([self.loss], self._declared.layout)
        for name in self._declared.intercepts.values():
            if name not in variables:
                raise ValueError(
                    f"predict={predict.name} has intercept={predict.intercept!r}, but no variable "
                    f"is named {name!r}: the model has {preview(variables)}"
                )
            self._shapes[name] = (predict.data.n_tasks if predict.intercept is True else 1,)
        require_shapes(predict, self._shapes, variables, exactly=False)

    def model(self, values: Mapping[str, Array], formula: str) -> Model | None:
        blocks = {name: values[name].reshape(shape) for name, shape in self._shapes.items()}
        return model_of(self._declared, blocks, formula)
