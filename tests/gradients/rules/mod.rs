//! A recipe for each backward rule, by family.

mod array;
mod control;
mod linear;
mod math;
mod recurrent;
mod users;
mod vision;

use std::collections::BTreeSet;

use runecoral::ops::Registry;

use crate::case::{Recipe, check_all};

macro_rules! families {
    ($($family:ident: $test:ident,)*) => {
        const FAMILIES: &[&[Recipe]] = &[$($family::RECIPES),*];

        $(
            #[test]
            fn $test() {
                check_all(Registry::builtin(), $family::RECIPES);
            }
        )*
    };
}

families! {
    array: array_rules_agree_with_finite_differences,
    control: control_flow_agrees_with_finite_differences,
    linear: linear_rules_agree_with_finite_differences,
    math: math_rules_agree_with_finite_differences,
    recurrent: recurrent_rules_agree_with_finite_differences,
    vision: vision_rules_agree_with_finite_differences,
}

#[test]
fn every_rule_has_a_recipe() {
    let registry = Registry::builtin();
    let with_rule = registry.operators().filter(|found| found.has_backward());
    let with_rule: BTreeSet<_> = with_rule.map(|found| found.name()).collect();
    let with_recipe: BTreeSet<_> = FAMILIES.concat().iter().map(|recipe| recipe.0).collect();
    let unmatched: Vec<_> = with_rule.symmetric_difference(&with_recipe).collect();
    assert!(
        unmatched.is_empty(),
        "{unmatched:?} should have both a rule and a recipe"
    );
}
