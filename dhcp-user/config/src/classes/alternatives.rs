//! A test as the alternatives that `or` joins, whatever their order and brackets.

use super::Test;
use super::value::Expr;

impl Test {
    /// Whether it is the `or` of exactly these.
    pub fn is_any_of(&self, tests: &[Self]) -> bool {
        let ours = alternatives(&self.expr);
        let theirs = Vec::from_iter(tests.iter().flat_map(|test| alternatives(&test.expr)));
        self.uncompilable.is_none()
            && ours.iter().all(|one| theirs.contains(one))
            && theirs.iter().all(|one| ours.contains(one))
    }
}

fn alternatives(expr: &Expr) -> Vec<&Expr> {
    match expr {
        Expr::Any(parts) => parts.iter().flat_map(alternatives).collect(),
        one => vec![one],
    }
}
