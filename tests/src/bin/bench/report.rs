//! The figures and the verdicts on the targets, as text or as JSON.

use std::{fmt, fs, thread};

use comfy_table::{CellAlignment, Table, presets};
use serde_json::{Value, json};

/// What one subject's measurement found.
pub struct Part {
    pub text: String,
    /// Its fields of the report's object.
    pub json: Value,
    pub targets: Vec<Target>,
}

impl Part {
    pub fn append(&mut self, mut other: Self) {
        self.text = format!("{}\n\n{}", self.text, other.text);
        self.json.as_object_mut().unwrap().append(other.json.as_object_mut().unwrap());
        self.targets.append(&mut other.targets);
    }
}

pub struct Target {
    measure: String,
    figure: f64,
    bound: f64,
    is_floor: bool,
}

impl Target {
    pub fn at_least(bound: f64, measure: impl Into<String>, figure: f64) -> Self {
        Self { measure: measure.into(), figure, bound, is_floor: true }
    }

    pub fn at_most(bound: f64, measure: impl Into<String>, figure: f64) -> Self {
        Self { measure: measure.into(), figure, bound, is_floor: false }
    }

    fn is_met(&self) -> bool {
        if self.is_floor { self.figure >= self.bound } else { self.figure <= self.bound }
    }

    fn relation(&self) -> &'static str {
        if self.is_floor { "at least" } else { "at most" }
    }
}

pub struct Report(pub Vec<Part>);

impl Report {
    fn targets(&self) -> impl Iterator<Item = &Target> {
        self.0.iter().flat_map(|part| &part.targets)
    }

    pub fn json(&self) -> Value {
        let target = |target: &Target| {
            json!({
                "measure": target.measure,
                "figure": target.figure,
                target.relation().replace(' ', "_"): target.bound,
                "met": target.is_met(),
            })
        };
        let whole =
            json!({"machine": machine(), "targets": self.targets().map(target).collect::<Value>()});
        let objects = self.0.iter().map(|part| &part.json).chain([&whole]);
        objects.filter_map(Value::as_object).flat_map(Clone::clone).collect()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "{}\n", machine())?;
        self.0.iter().try_for_each(|part| writeln!(f, "{}\n", part.text))?;
        if self.targets().next().is_none() {
            return Ok(());
        }
        let rows = self.targets().map(|target| {
            let decimals = if target.figure < 10.0 { 2 } else { 1 };
            [
                target.measure.clone(),
                format!("{:.decimals$}", target.figure),
                format!("{} {}", target.relation(), target.bound),
                if target.is_met() { "met" } else { "MISSED" }.into(),
            ]
        });
        write!(f, "{}", table(["Measure", "Figure", "Target", ""], rows))
    }
}

/// A Markdown table of names and their figures.
pub fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> Table {
    let mut table = Table::new();
    table.load_preset(presets::ASCII_MARKDOWN).set_header(header).add_rows(rows);
    let figures = table.column_iter_mut().skip(1);
    figures.for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    table
}

pub fn median(values: &[f64]) -> f64 {
    quantile(values, 0.5)
}

/// A figure over several rounds.
#[derive(Clone, Copy)]
pub struct Spread {
    pub median: f64,
    pub min: f64,
    pub max: f64,
}

impl Spread {
    pub fn of(values: &[f64]) -> Self {
        let [min, median, max] = [0.0, 0.5, 1.0].map(|share| quantile(values, share));
        Self { median, min, max }
    }

    pub fn of_columns<const N: usize>(rounds: &[[f64; N]]) -> [Self; N] {
        std::array::from_fn(|i| Self::of(&rounds.iter().map(|round| round[i]).collect::<Vec<_>>()))
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (Self { median, min, max }, places) = (self, f.precision().unwrap_or(0));
        write!(f, "{median:.places$} ({min:.places$} to {max:.places$})")
    }
}

pub fn quantile(values: &[f64], share: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[((sorted.len() - 1) as f64 * share).round() as usize]
}

pub fn machine() -> String {
    let cpus = fs::read_to_string("/proc/cpuinfo").unwrap();
    let model = cpus
        .lines()
        .find_map(|line| line.strip_prefix("model name")?.split_once(": "))
        .map_or("", |pair| pair.1);
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    format!(
        "{} cores of {model}, Linux {}",
        thread::available_parallelism().unwrap(),
        kernel.trim()
    )
}
