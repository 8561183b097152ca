//! Randomly damaged programs either agree with the reference executor or are refused.

use std::{
    env, panic,
    time::{Duration, Instant},
};

use runecoral::{Distribution, Element};
use runecoral_testing::{chip::damage, exercise::tight_limits, heap};

#[test]
fn damaged_programs_run_or_are_refused() {
    let number = |name| env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let first = number("RUNECORAL_DAMAGE_FIRST").unwrap_or(0);
    let count = number("RUNECORAL_DAMAGE_COUNT").unwrap_or(200);
    let any_byte = Distribution::Uniform {
        low: 0.0,
        high: 256.0,
    };
    let mut ran = 0;
    let mut slowest = (Duration::ZERO, 0);
    let mut largest = (0, 0);
    for seed in first..first + count {
        let edits = 1 + seed as usize % 4;
        let mut script = vec![0; 1 + 4 * edits];
        u8::fill_random(&mut script, any_byte, seed);
        let program = damage::edited(&script);
        let start = Instant::now();
        let (outcome, usage) = heap::measure(|| panic::catch_unwind(|| damage::check(&program)));
        let outcome = outcome.unwrap_or_else(|_| panic!("seed {seed} failed"));
        ran += u64::from(outcome.is_ok());
        slowest = slowest.max((start.elapsed(), seed));
        largest = largest.max((usage.peak, seed));
    }
    println!(
        "{ran} of {count} ran. With their seeds, the slowest was {slowest:?} and the most bytes \
         {largest:?}"
    );
    assert!(largest.0 as usize <= 3 * tight_limits().tensor_bytes);
    assert!(
        ran > count / 10 && ran < count / 10 * 9,
        "the damage is too heavy or too light to test much"
    );
}
