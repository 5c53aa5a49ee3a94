//! The figures whose goal is a ratio, as bars on a logarithmic scale.

use crate::report::{Amount, Figure, Goal};

const WIDTH: f64 = 900.0;
const LABELS: f64 = 470.0;
const STEP: usize = 34;
const TOP: usize = 50;

pub fn draw(lines: &[(&str, Figure)]) -> String {
    let bars: Vec<_> = lines
        .iter()
        .filter_map(|(_, figure)| match figure.goal {
            Goal::Ratio(goal) => Some((figure, &figure.peer.as_ref()?.0, figure.ratio()?, goal)),
            _ => None,
        })
        .collect();
    let x = |ratio: f64| (LABELS + (ratio.clamp(0.25, 100.0) / 0.25).log2() * 42.0).round();
    let bottom = TOP + STEP * bars.len();
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {WIDTH} {}' font-family='sans-serif' font-size='13'>\n\
         <rect width='100%' height='100%' fill='#fff'/>\n\
         <text x='12' y='26' font-weight='bold'>How many times as good as the peer. The black tick is the goal; orange falls short of it.</text>\n",
        bottom + 30
    );
    for ratio in [0.5, 1.0, 2.0, 5.0, 10.0, 20.0, 50.0] {
        let (x, colour) = (x(ratio), if ratio == 1.0 { "#666" } else { "#ddd" });
        svg += &format!(
            "<path d='M{x} {}V{bottom}' stroke='{colour}'/><text x='{x}' y='{}' text-anchor='middle'>{ratio}x</text>\n",
            TOP - 6,
            bottom + 18
        );
    }
    for (number, (figure, peer, ratio, goal)) in bars.into_iter().enumerate() {
        let (y, end, colour) =
            (TOP + STEP * number, x(ratio), if ratio >= goal { "#2b6cb0" } else { "#dd6b20" });
        svg += &format!(
            "<g transform='translate(0 {y})'><text x='12' y='11'>{}</text>\
             <text x='12' y='25' fill='#666' font-size='11'>{peer}</text>\
             <path d='M{LABELS} 13H{end}' stroke='{colour}' stroke-width='16'/>\
             <path d='M{} 1v24' stroke='#000' stroke-width='2'/><text x='{}' y='18'>{}</text></g>\n",
            figure.work.replace('`', ""),
            x(goal),
            end.max(x(goal)) + 6.0,
            Amount::Times(ratio),
        );
    }
    svg + "</svg>\n"
}
