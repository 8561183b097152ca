//! Randomly damaged corpus models either run or are refused with a reason.
//!
//! `tools/damage` runs many more of them.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    env, fs,
    panic::{self, catch_unwind},
    path::Path,
    time::{Duration, Instant},
};

use runecoral::{Distribution, Element, Limits};
use runecoral_testing::{
    corpus,
    exercise::{load_and_run, tight_limits},
    heap,
};

/// Sizes, indices and floats at the edges of what is sound.
#[rustfmt::skip]
const EDGES: [i32; 24] = [
    0, 1, 2, 3, 4, 7, 16, 33, 255, 256, 4096, 46341, 65536, 1 << 24, 1 << 30,
    i32::MAX, i32::MIN, -1, -2, -129,
    0x7F7F_FFFF, 0x7F80_0000, 0x7FC0_0000, 0x0080_0000,
];

thread_local! {
    /// The interpreter turns an operator's panic into an error, or even passes over it, so a
    /// hook has to see it.
    static PANIC: RefCell<Option<String>> = const { RefCell::new(None) };
}

fn damaged(models: &[Vec<u8>], seed: u64) -> Vec<u8> {
    let mut draws = [0u32; 32];
    u32::fill_random(
        &mut draws,
        Distribution::Uniform {
            low: 0.0,
            high: u32::MAX.into(),
        },
        seed,
    );
    let mut draws = draws.into_iter();
    let mut below = |bound: usize| draws.next().unwrap() as usize % bound;
    let mut bytes = models[below(models.len())].clone();
    for _ in 0..[1, 1, 1, 2, 3, 5][below(6)] {
        let words = bytes.as_chunks_mut::<4>().0;
        // Most changes to an offset only make the file unreadable. Small numbers are more often
        // sizes and options.
        let is_small = |word: i32| (-8..64).contains(&word) && (word < 12 || word % 4 != 0);
        let small: Vec<_> = (0..words.len())
            .filter(|&at| is_small(i32::from_le_bytes(words[at])))
            .collect();
        let anywhere = below(words.len());
        let number = small[below(small.len())];
        match below(10) {
            0..=3 => words[number] = EDGES[below(EDGES.len())].to_le_bytes(),
            4 | 5 => {
                words[number] =
                    (i32::from_le_bytes(words[number]) + [-1, 1][below(2)]).to_le_bytes()
            }
            6 => words[anywhere] = EDGES[below(EDGES.len())].to_le_bytes(),
            7 => words[anywhere][below(4)] ^= 1 << below(8),
            8 => words[anywhere][below(4)] = below(20) as u8,
            _ => words[anywhere] = words[below(words.len())],
        }
    }
    if below(50) == 0 {
        bytes.truncate(below(bytes.len()));
    }
    bytes
}

#[test]
fn damaged_models_run_or_are_refused() {
    let number = |name| env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let first = number("RUNECORAL_DAMAGE_FIRST").unwrap_or(0);
    let count = number("RUNECORAL_DAMAGE_COUNT");
    let limits = if env::var_os("RUNECORAL_DAMAGE_DEFAULT_LIMITS").is_some() {
        Limits::default()
    } else {
        tight_limits()
    };
    let cases = corpus::find("", &corpus::operator_cases().unwrap()).unwrap();
    let models: Vec<_> = cases
        .iter()
        .map(|(_, folder)| fs::read(folder.join("model.tflite")).unwrap())
        .collect();
    let usual_hook = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        PANIC.set(Some(info.to_string()));
        usual_hook(info);
    }));

    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let mut ran = 0;
    let mut slowest = (Duration::ZERO, 0);
    let mut largest = (0, 0);
    let mut failures = BTreeMap::new();
    let count = count.unwrap_or(5000);
    for seed in first..first + count {
        let bytes = damaged(&models, seed);
        // What is left here after an abort or a hang is its cause.
        fs::write(folder.join("damaged.tflite"), &bytes).unwrap();
        let start = Instant::now();
        let (outcome, usage) = heap::measure(|| {
            catch_unwind(|| load_and_run(&bytes, limits).map_err(|error| error.to_string()))
        });
        if start.elapsed() > Duration::from_secs(5) {
            println!("seed {seed} took {:?}", start.elapsed());
        }
        slowest = slowest.max((start.elapsed(), seed));
        largest = largest.max((usage.peak, seed));
        ran += u64::from(matches!(outcome, Ok(Ok(()))));
        let failure = match outcome {
            Ok(Err(reason)) if reason.is_empty() => {
                Some("it was refused without a reason".to_owned())
            }
            // The limit applies to the model's constants and again to the context.
            _ if usage.peak as usize / 3 > limits.tensor_bytes => {
                Some(format!("it took {} bytes", usage.peak))
            }
            _ => None,
        };
        if let Some(failure) = PANIC.take().or(failure) {
            fs::write(folder.join(format!("damaged-{seed}.tflite")), &bytes).unwrap();
            failures.insert(seed, failure);
        }
    }
    println!(
        "{ran} of {count} ran. With their seeds, the slowest was {slowest:?} and the most bytes \
         {largest:?}"
    );
    assert!(
        failures.is_empty(),
        "these seeds failed, and their models are in {}: {failures:#?}",
        folder.display()
    );
    assert!(
        ran > count / 10 && ran < count / 10 * 9,
        "the damage is too heavy or too light to test much"
    );
}
