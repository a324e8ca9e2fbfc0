//! Objectives other than the supervised one, written against the public trait alone.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;

use tooltune_train::{Batch, Event, Objective, Schedule, ScoredRow, Trainer};

use super::*;

const BETA: f64 = 0.1;

/// DPO on pairs of a chosen and a rejected answer, with later tokens counting for more. So a label's weight
/// depends on its position, on both examples of its pair, and on a reference.
struct Preference {
    reference: Adapters,
}

fn emphasis(position: usize) -> f64 {
    1.0 + position as f64 / 32.0
}

fn sign(example: usize) -> f64 {
    if example.is_multiple_of(2) { 1.0 } else { -1.0 }
}

/// `-log sigmoid(margin)`.
fn pair_loss(margin: f64) -> f64 {
    (-margin).exp().ln_1p()
}

/// The margin of each pair that the row holds.
fn margins(row: &ScoredRow) -> BTreeMap<usize, f64> {
    let log_probs = row.log_probs.read().iter().zip(row.reference_log_probs.unwrap().read());
    let mut margins = BTreeMap::new();
    for (label, (ours, reference)) in row.labels.iter().zip(log_probs) {
        *margins.entry(label.example / 2).or_default() +=
            BETA * sign(label.example) * emphasis(label.position) * f64::from(ours - reference);
    }
    margins
}

impl Objective for Preference {
    fn loss(&self, row: &ScoredRow) -> f64 {
        margins(row).into_values().map(pair_loss).sum::<f64>() / (row.examples.len() / 2) as f64
    }

    fn weights(&self, row: &ScoredRow) -> Vec<f32> {
        let margins = margins(row);
        let pairs = (row.examples.len() / 2) as f64;
        let weights = row.labels.iter().map(|label| {
            let by_margin = -1.0 / (1.0 + margins[&(label.example / 2)].exp());
            (by_margin * BETA * sign(label.example) * emphasis(label.position) / pairs) as f32
        });
        weights.collect()
    }

    fn group_size(&self) -> usize {
        2
    }

    fn reference(&self) -> Option<&Adapters> {
        Some(&self.reference)
    }
}

/// The same loss from each example's full logits: no rows, no labels and no fused loss.
fn loss_from_logits(model: &Model, adapters: &Adapters, reference: &Adapters, examples: &[Sequence]) -> f64 {
    let score = |example: &Sequence, adapters| -> f64 {
        let logits = model.logits(&example.ids, Some(adapters));
        let log_prob = |position: usize| {
            let logits = &logits[(position - 1) * VOCABULARY as usize..][..VOCABULARY as usize];
            let sum: f64 = logits.iter().map(|&logit| f64::from(logit).exp()).sum();
            f64::from(logits[example.ids[position] as usize]) - sum.ln()
        };
        let labelled = (1..example.ids.len()).filter(|&position| example.loss_mask[position]);
        labelled.map(|position| emphasis(position) * log_prob(position)).sum()
    };
    let reward = |example| BETA * (score(example, adapters) - score(example, reference));
    let losses = examples.chunks(2).map(|pair| pair_loss(reward(&pair[0]) - reward(&pair[1])));
    losses.sum::<f64>() / (examples.len() / 2) as f64
}

fn preference_gradient(
    model: &Model,
    examples: &[Sequence],
    rows: Rows,
    dropout_key: Option<u32>,
) -> Gradient {
    let objective = Preference { reference: random_adapters(model, 1) };
    let batch = Batch { model, objective: &objective, examples: &Vec::from_iter(examples), rows };
    batch.gradient(&random_adapters(model, 0), dropout_key, &AtomicBool::new(false)).unwrap()
}

#[test]
fn a_second_objective_has_the_loss_and_the_slopes_that_the_logits_give() {
    let (model, examples) = (cpu_model(), examples(4, 6));
    let (adapters, reference) = (random_adapters(&model, 0), random_adapters(&model, 1));
    let loss = |adapters: &Adapters| loss_from_logits(&model, adapters, &reference, &examples);
    let gradient = preference_gradient(&model, &examples, rows(70, true), None);
    assert!(
        (gradient.loss / loss(&adapters) - 1.0).abs() < 1e-5,
        "{} is not {}",
        gradient.loss,
        loss(&adapters)
    );

    // Along one tensor's gradient, a central difference must give that gradient's norm.
    let distance = 4e-3;
    for (index, values) in gradient.values.tensors().iter().enumerate() {
        let norm = model.engine().global_norm(std::slice::from_ref(values));
        let moved = |by: f32| {
            adapters.map(|at, tensor| match at == index {
                true => tensor.clone() + values.clone() * (by / norm),
                false => tensor.clone(),
            })
        };
        let slope = (loss(&moved(distance)) - loss(&moved(-distance))) / f64::from(2.0 * distance);
        assert!((slope / f64::from(norm) - 1.0).abs() < 5e-3, "tensor {index}: {slope} is not {norm}");
    }
}

#[test]
fn pairs_give_one_gradient_however_the_rows_are_cut_and_on_the_reference_engine() {
    let (cpu, reference) = (cpu_model(), model(Engine::reference()));
    for seed in 0..4 {
        let examples = examples(seed, 8);
        let apart = preference_gradient(&cpu, &examples, rows(1, false), Some(7));
        for rows in [rows(1, true), rows(120, false), rows(120, true), rows(4096, true)] {
            assert_same(&preference_gradient(&cpu, &examples, rows, Some(7)), &apart, 1e-5);
        }
        assert_same(&preference_gradient(&reference, &examples, rows(120, true), Some(7)), &apart, 1e-4);
    }
}

#[test]
fn a_schedule_never_splits_a_group() {
    let data = Dataset { holdout: Vec::new(), ..dataset() };
    for batching in [Batching::Packs(3), Batching::Examples(3)] {
        let schedule = Schedule::new(&data, &Settings { batching, ..settings() }, 2).unwrap();
        let longest = schedule.longest_row(&data, rows(1, false));
        for step in (1..=schedule.steps()).map(|step| schedule.examples(step)) {
            assert!(step.chunks(2).all(|pair| pair[0] % 2 == 0 && pair[1] == pair[0] + 1), "{step:?}");
            let rows = rows(1, false).build_in_groups(step.iter().map(|&index| &data.examples[index]), 2);
            assert!(rows.iter().all(|row| row.size().tokens <= longest));
        }
    }
}

#[test]
fn the_loop_minimizes_the_objective_that_it_is_given() {
    let (model, dir) = (cpu_model(), tempfile::tempdir().unwrap());
    let data = Dataset { holdout: dataset().examples, ..dataset() };
    let settings = Settings { batching: Batching::Examples(3), eval_every: 1, ..settings() };
    let objective = Preference { reference: Adapters::new(LORA, 0, &model) };
    let mut held_out = Vec::new();
    let record = |event: Event| {
        if let Event::Step(metrics) = event {
            held_out.extend(metrics.eval_loss);
        }
    };
    let trainer = Trainer { model: &model, objective: &objective, data: &data, settings: &settings };
    trainer.train(dir.path(), &AtomicBool::new(false), record).unwrap();
    // The warm-up's first step changes nothing, so the model is still its own reference.
    assert!((held_out[0] - 2f64.ln()).abs() < 1e-6, "{held_out:?}");
    assert!(held_out[held_out.len() - 1] < 0.8 * held_out[0], "{held_out:?}");
}
