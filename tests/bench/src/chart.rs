//! The figures against Go as bars, each a share of Go's.

use crate::figure::Figure;
use crate::samples::three_digits;
use crate::workloads::GO;

const LABELS: f64 = 420.0;
/// The length of Go's own bar.
const WHOLE: f64 = 300.0;
const LONGEST_BAR: f64 = 1.25;
const LINE: usize = 24;

pub fn svg(figures: &[Figure]) -> String {
    let against_go = figures.iter().filter(|figure| figure.against() == Some(GO));
    let mut bars: Vec<_> =
        against_go.filter_map(|figure| Some((figure, figure.ratio()?, figure.target_ratio()?))).collect();
    // A target beyond the longest bar could not be marked.
    bars.retain(|(_, _, target)| *target <= LONGEST_BAR);
    let (width, height) = (LABELS + WHOLE * LONGEST_BAR + 60.0, (bars.len() + 2) * LINE);
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="sans-serif" font-size="13">
<rect width="100%" height="100%" fill="#fff"/>
<text x="{LABELS}" y="20">wasmfleet as a share of Go (grey). The mark is the target.</text>
"##
    );
    for (index, (figure, ratio, target)) in bars.into_iter().enumerate() {
        let (top, length) = ((index + 1) * LINE + 10, WHOLE * ratio.min(LONGEST_BAR));
        let colour = if figure.holds() == Some(true) { "#2a6fbb" } else { "#c8502d" };
        svg += &format!(
            r##"<text x="{label}" y="{text}" text-anchor="end">{}: {}</text>
<rect x="{LABELS}" y="{top}" width="{WHOLE}" height="16" fill="#ddd"/>
<rect x="{LABELS}" y="{top}" width="{length:.0}" height="16" fill="{colour}"/>
<rect x="{mark:.0}" y="{above}" width="2" height="20"/>
<text x="{value:.0}" y="{text}">{}×</text>
"##,
            figure.workload,
            figure.measure,
            three_digits(ratio),
            label = LABELS - 8.0,
            text = top + 13,
            mark = LABELS + WHOLE * target - 1.0,
            above = top - 2,
            value = LABELS + length.max(WHOLE) + 8.0,
        );
    }
    svg + "</svg>\n"
}
