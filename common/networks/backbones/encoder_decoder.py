"""What the backbones with skips share."""

from collections.abc import Iterable, Sequence

from torch import Tensor, nn

from .levels import Level, size_fit


class EncoderDecoder(nn.Module):
    """Maps an image of any size to a result of the same size. `encoder` and `decoder` hold a module for each level."""

    def __init__(
        self,
        widths: Sequence[int],
        levels: Sequence[Level],
        encoder: Iterable[nn.Module],
        decoder: Iterable[nn.Module],
        head: nn.Module,
    ) -> None:
        super().__init__()
        self.widths, self.cell = list(widths), levels[0].stride
        self.fit = size_fit(levels)
        self.encoder, self.decoder, self.head = nn.ModuleList(encoder), nn.ModuleList(decoder), head

    def forward(self, image: Tensor) -> Tensor:
        x = self.fit(image)
        skips: list[Tensor] = []
        for level in self.encoder:
            x = level(x)
            skips.append(x)
        return self.fit.crop(self.decode(skips), image)

    def decode(self, skips: list[Tensor]) -> Tensor:
        x = skips.pop()
        for level in self.decoder:
            x = level(x, skips.pop())
        return self.head(x)
