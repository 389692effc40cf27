"""The benchmark's table and chart."""

from dataclasses import dataclass, field
from html import escape

# One or two comparisons for each kind of model.
CHARTED = (
    *("Dia decode, Q4_0", "DAC decode", "Default voice", "Kokoro", "Mimi", "Whisper-base"),
    *("SmolLM2 Q4_0", "Qwen2 1.5B Q4_0", "Gemma 3 1B", "gpt-oss 20B"),
)


@dataclass
class Report:
    # Each comparison's name and peer, and our speed over the peer's.
    ratios: list[tuple[str, str, float]] = field(default_factory=list)
    missed: int = 0

    def compare(self, name: str, unit: str, ours: float, peer: tuple[str, float], least: float | None) -> None:
        ratio = ours / peer[1]
        self.ratios += [(name, peer[0], ratio)] if least and name.startswith(CHARTED) else []
        self.check(f"{name}: {ours:.4g} {unit} / {peer[0]} {peer[1]:.4g}", ratio, least=least)

    def share_of_limit(self, name: str, rate: float, gigabytes: float, bandwidth: float, least: float | None) -> None:
        """`gigabytes` of weights must be read `rate` times a second."""
        name = f"{name}: {gigabytes * rate:.1f} GB/s of weights / bandwidth {bandwidth:.1f}"
        self.check(name, gigabytes * rate / bandwidth, least=least)

    def check(self, name: str, value: float, least: float | None = None, most: float | None = None) -> None:
        met = (least is None or value >= least) and (most is None or value <= most)
        target = f">= {least:.3g}" if least is not None else f"<= {most:.3g}" if most is not None else ""
        self.missed += not met
        print(f"{name:<84}{value:>8.2f}  {target:<9}{target and ('ok' if met else 'MISSED')}".rstrip(), flush=True)

    def chart(self) -> str:
        """An SVG with a bar for each charted ratio that has a target."""
        left, row, height = 440, 24, 24 * len(self.ratios) + 36
        unit = 260 / max([1.0, *(ratio for _, _, ratio in self.ratios)])
        parts = [f'<rect width="760" height="{height}" fill="#fff"/>']
        for at, (name, peer, ratio) in enumerate(self.ratios):
            top, end = 8 + at * row, left + ratio * unit
            parts += [
                f'<text x="{left - 8}" y="{top + 14}" text-anchor="end">{escape(f"{name}, against {peer}")}</text>',
                f'<rect x="{left}" y="{top}" width="{end - left:.0f}" height="18" fill="#2a6fb0"/>',
                f'<text x="{max(end, left + unit) + 6:.0f}" y="{top + 14}">{ratio:.2f}×</text>',
            ]
        parts += [
            f'<path d="M{left + unit:.0f} 4V{height - 24}" stroke="#000" stroke-dasharray="3"/>',
            f'<text x="{left + unit:.0f}" y="{height - 8}" text-anchor="middle">the peer</text>',
        ]
        attributes = f'viewBox="0 0 760 {height}" width="760" font-family="sans-serif" font-size="13"'
        return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {attributes}>', *parts, "</svg>\n"])
