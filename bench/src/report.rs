//! Figures, their goals, and the Markdown table that shows them.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Amount {
    PerSecond(f64),
    Millis(f64),
    Megabytes(f64),
    Percent(f64),
    Times(f64),
    Count(f64),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Goal {
    /// This many times as good as the peer.
    Ratio(f64),
    Under(f64),
    Over(f64),
    None,
}

#[derive(Serialize, Deserialize)]
pub struct Figure {
    pub work: String,
    pub ours: Amount,
    pub peer: Option<(String, Amount)>,
    pub goal: Goal,
}

pub fn heading() {
    println!("| Row | Work | rivetd | Beside | Ratio | Goal | |\n|---|---|--:|---|--:|---|---|");
}

impl Figure {
    pub fn new(work: impl Into<String>, ours: Amount, goal: Goal) -> Self {
        Self { work: work.into(), ours, peer: None, goal }
    }

    pub fn beside(self, peer: impl Into<String>, amount: Amount) -> Self {
        Self { peer: Some((peer.into(), amount)), ..self }
    }

    /// How many times as good as the peer.
    pub fn ratio(&self) -> Option<f64> {
        let more = self.ours.value() / self.peer.as_ref()?.1.value();
        Some(if let Amount::PerSecond(_) = self.ours { more } else { 1.0 / more })
    }

    pub fn is_met(&self) -> Option<bool> {
        match self.goal {
            Goal::Ratio(wanted) => Some(self.ratio()? >= wanted),
            Goal::Under(limit) => Some(self.ours.value() < limit),
            Goal::Over(limit) => Some(self.ours.value() >= limit),
            Goal::None => None,
        }
    }

    pub fn line(&self, row: &str) -> String {
        let peer = self.peer.as_ref().map(|(name, amount)| format!("{name}: {amount}")).unwrap_or_default();
        let ratio = self.ratio().map(|ratio| Amount::Times(ratio).to_string()).unwrap_or_default();
        let goal = match self.goal {
            Goal::Ratio(wanted) => format!("{wanted}x"),
            Goal::Under(limit) => format!("under {}", self.ours.with(limit)),
            Goal::Over(limit) => self.ours.with(limit).to_string(),
            Goal::None => String::new(),
        };
        let verdict = self.is_met().map_or("", |met| if met { "met" } else { "**short**" });
        format!("| {row} | {} | {} | {peer} | {ratio} | {goal} | {verdict} |", self.work, self.ours)
    }
}

impl Amount {
    fn parts(&mut self) -> (&mut f64, &'static str) {
        match self {
            Self::PerSecond(value) => (value, "/s"),
            Self::Millis(value) => (value, " ms"),
            Self::Megabytes(value) => (value, " MB"),
            Self::Percent(value) => (value, "%"),
            Self::Times(value) => (value, "x"),
            Self::Count(value) => (value, ""),
        }
    }

    fn value(mut self) -> f64 {
        *self.parts().0
    }

    fn with(mut self, value: f64) -> Self {
        *self.parts().0 = value;
        self
    }
}

impl std::fmt::Display for Amount {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let (value, unit) = (self.value(), self.clone().parts().1);
        match value {
            999.5.. => write!(f, "{},{:03}{unit}", value.round() as u64 / 1000, value.round() as u64 % 1000),
            _ if value >= 100.0 || value.fract() == 0.0 => write!(f, "{value:.0}{unit}"),
            3.0.. => write!(f, "{value:.1}{unit}"),
            _ => write!(f, "{value:.2}{unit}"),
        }
    }
}
