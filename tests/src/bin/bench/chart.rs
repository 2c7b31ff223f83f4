//! The renewals as a bar chart in SVG.

use crate::{
    contenders::Kind,
    report::{Spread, machine},
};

const WIDTH: f64 = 760.0;
const BARS_FROM: f64 = 230.0;
const LONGEST_BAR: f64 = 450.0;
const TOP: f64 = 56.0;
const ROW: f64 = 24.0;

pub fn draw(bars: &[(String, Kind, Spread)]) -> String {
    let highest = bars.iter().map(|bar| bar.2.max).fold(0.0, f64::max);
    let bar = |(row, (name, kind, rates)): (u32, &(String, Kind, Spread))| {
        let [min, median, max] =
            [rates.min, rates.median, rates.max].map(|rate| rate / highest * LONGEST_BAR);
        let colour = match kind {
            Kind::Us => "#1f77b4",
            Kind::Released => "#9ecae1",
            Kind::Reflector => "#b0b0b0",
            Kind::Kea => "#e08a1e",
        };
        format!(
            r#"<g transform="translate({BARS_FROM} {})"><text x="-8" y="13" text-anchor="end">{name}</text><rect width="{median:.1}" height="17" fill="{colour}"/><path d="M{min:.1} 8.5H{max:.1}" stroke="black"/><text x="{:.1}" y="13">{:.0}k</text></g>"#,
            TOP + ROW * f64::from(row),
            max + 6.0,
            rates.median / 1000.0,
        )
    };
    let height = TOP + ROW * bars.len() as f64 + 8.0;
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" font-family="sans-serif" font-size="12">
<rect width="100%" height="100%" fill="white"/>
<text x="12" y="22" font-size="15" font-weight="bold">Renewals a second on one core, over veth</text>
<text x="12" y="40">Medians, with a line from the slowest round to the fastest. {}</text>
{}
</svg>
"#,
        machine(),
        (0..).zip(bars).map(bar).collect::<Vec<_>>().join("\n"),
    )
}
