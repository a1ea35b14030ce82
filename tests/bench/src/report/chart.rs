//! The races as an SVG bar chart: a panel for each, on a linear scale that starts at zero.

use std::collections::HashSet;

use super::race::Scores;
use crate::contender::Contender;
use crate::figures::{Spread, figure};

const PANEL_WIDTH: usize = 560;
const COLUMNS: usize = 2;
const WIDTH: usize = COLUMNS * PANEL_WIDTH;
const MARGIN: usize = 16;
const ROW: usize = 20;
const BARS_LEFT: f64 = 160.0;
const BARS_WIDTH: f64 = 320.0;
const INK: &str = "#1f2328";

pub fn draw(races: &[Scores]) -> String {
    let mut shapes = Vec::new();
    let mut y = MARGIN + ROW / 2;
    for side_by_side in races.chunks(COLUMNS) {
        let mut rows = 0;
        for (column, race) in side_by_side.iter().enumerate() {
            let (x, panel) = (column * PANEL_WIDTH, panel(race));
            rows = rows.max(panel.len());
            let panel = panel.join("\n");
            shapes.push(format!(
                "<g transform=\"translate({x} {y})\">\n{panel}\n</g>"
            ));
        }
        y += (rows + 1) * ROW;
    }
    let (shapes, height) = (shapes.join("\n"), y + MARGIN);
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="13" fill="{INK}">
<title>Speed of lock-core and other Redis locks</title>
<rect width="{WIDTH}" height="{height}" fill="white"/>
{shapes}
<text x="{MARGIN}" y="{y}" font-size="12">Longer is faster. Bars are medians; lines span the lowest and the highest run.</text>
</svg>
"#
    )
}

/// The title and the bars, a row each.
fn panel(race: &Scores) -> Vec<String> {
    let (title, unit) = (race.title, race.unit);
    let mut rows = vec![format!(
        r#"<text x="{MARGIN}" font-weight="bold">{title} ({unit})</text>"#
    )];
    let mut bars = Vec::from_iter(race.all.iter().map(|score| (score.contender, score.speed)));
    bars.sort_by(|a, b| b.1.median.total_cmp(&a.1.median));
    // Of a contender's two settings, the faster.
    let mut drawn = HashSet::new();
    bars.retain(|&(contender, _)| drawn.insert(contender));
    let longest = bars.iter().map(|(_, speed)| speed.high).fold(1.0, f64::max);
    for (contender, speed) in bars {
        rows.push(bar(
            contender,
            speed,
            BARS_WIDTH / longest,
            rows.len() * ROW,
        ));
    }
    rows
}

/// One row, with its text on the baseline `y`.
fn bar(contender: Contender, speed: Spread, scale: f64, y: usize) -> String {
    let colour = match contender {
        Contender::Ours => "#2f7de1",
        peer if peer.is_peer() => "#9aa4af",
        _ => "#d5dae0",
    };
    let (low, high) = (
        BARS_LEFT + speed.low * scale,
        BARS_LEFT + speed.high * scale,
    );
    let (length, value) = (speed.median * scale, figure(speed.median));
    let (name_x, value_x, top, middle) = (BARS_LEFT - 8.0, high + 6.0, y - 11, y - 4);
    format!(
        r#"<text x="{name_x}" y="{y}" text-anchor="end">{contender}</text>
<rect x="{BARS_LEFT}" y="{top}" width="{length:.1}" height="14" fill="{colour}"/>
<path d="M{low:.1} {middle}H{high:.1}" stroke="{INK}"/>
<text x="{value_x:.1}" y="{y}">{value}</text>"#
    )
}
