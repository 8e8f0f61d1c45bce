"""The thesis's detection branch: classes from part posteriors, boxes apart (Sarkaar 2020, 3.1.3).

Shapes: R RoIs, k cells a side, D channels, K thing classes.
"""

from collections.abc import Sequence

from detectron2.layers import ShapeSpec
from torch import Tensor, nn

from panoptic_comp.modeling.layers import conv_stack, dense_stack, flatten_cells
from panoptic_comp.modeling.roi_heads.mixture import Mixture


class CompositionalClassifier(nn.Module):
    def __init__(
        self,
        input_shape: ShapeSpec,
        *,
        num_classes: int,
        components: int,
        fc_dims: Sequence[int],
        attention: bool = True,
    ) -> None:
        super().__init__()
        cells = input_shape.height * input_shape.width
        self.mixture = Mixture(components, input_shape.channels)
        self.attention = (
            dense_stack([cells * input_shape.channels], cells, output_std=0.001)
            if attention
            else None
        )
        self.dense = dense_stack([cells * components, *fc_dims], num_classes + 1, output_std=0.01)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor | None]:
        """Classify RoIs by the parts that their foreground cells show.

        Args:
            features: (R, D, k, k).

        Returns:
            (R, K + 1) class logits, background last, and (R, k, k) foreground attention logits.
        """
        posteriors = self.mixture(features)
        attention = None
        if self.attention is not None:
            attention = self.attention(flatten_cells(features)).view(-1, *features.shape[2:])
            posteriors = posteriors * attention.sigmoid()[:, None]
        return self.dense(flatten_cells(posteriors)), attention


class BoxRegressionBranch(nn.Module):
    def __init__(
        self,
        input_shape: ShapeSpec,
        *,
        num_boxes: int,
        conv_dims: Sequence[int],
        fc_dims: Sequence[int],
    ) -> None:
        """`num_boxes` is K, or 1 for class-agnostic boxes."""
        super().__init__()
        widths = [input_shape.channels, *conv_dims]
        cells = input_shape.height * input_shape.width
        self.convs = conv_stack(widths, kernel_size=1)
        self.dense = dense_stack([cells * widths[-1], *fc_dims], 4 * num_boxes, output_std=0.001)

    def forward(self, features: Tensor) -> Tensor:
        """(R, D, k, k) features to (R, 4 * num_boxes) deltas."""
        return self.dense(flatten_cells(self.convs(features)))
