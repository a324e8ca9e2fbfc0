//! Weights on labels, and the preference objective.

use std::sync::atomic::AtomicBool;

use tooltune_train::{Batch, Preference, Schedule, Supervised};

use super::*;

const BETA: f64 = 0.1;

const LIKELIHOOD: f64 = 0.3;

/// The preference loss from each example's full logits: no rows, no labels and no fused loss.
fn loss_from_logits(model: &Model, adapters: &Adapters, reference: &Adapters, examples: &[Sequence]) -> f64 {
    let score = |example: &Sequence, adapters| -> f64 {
        let logits = model.logits(&example.ids, Some(adapters));
        let log_prob = |position: usize| {
            let logits = &logits[(position - 1) * VOCABULARY as usize..][..VOCABULARY as usize];
            let sum: f64 = logits.iter().map(|&logit| f64::from(logit).exp()).sum();
            f64::from(logits[example.ids[position] as usize]) - sum.ln()
        };
        let labelled = (1..example.ids.len()).filter(|&position| example.loss_mask[position]);
        labelled.map(log_prob).sum()
    };
    let reward = |example| BETA * (score(example, adapters) - score(example, reference));
    let losses = examples.chunks(2).map(|pair| (reward(&pair[1]) - reward(&pair[0])).exp().ln_1p());
    let chosen = || examples.iter().step_by(2);
    let likelihood = chosen().map(|example| score(example, adapters)).sum::<f64>()
        / chosen().map(Sequence::total_weight).sum::<f64>();
    losses.sum::<f64>() / (examples.len() / 2) as f64 - LIKELIHOOD * likelihood
}

fn preference_gradient(
    model: &Model,
    examples: &[Sequence],
    rows: Rows,
    dropout_key: Option<u32>,
) -> Gradient {
    let objective = Preference { reference: &random_adapters(model, 1), beta: BETA, likelihood: LIKELIHOOD };
    let batch = Batch { model, objective: &objective, examples: &Vec::from_iter(examples), rows };
    batch.gradient(&random_adapters(model, 0), dropout_key, &AtomicBool::new(false)).unwrap()
}

#[test]
fn the_preference_objective_has_the_loss_and_the_slopes_that_the_logits_give() {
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
fn a_label_of_weight_three_counts_as_three_such_labels() {
    let model = cpu_model();
    let gradient = |examples: &[Sequence]| {
        let batch = Batch {
            model: &model,
            objective: &Supervised,
            examples: &Vec::from_iter(examples),
            rows: rows(90, true),
        };
        batch.gradient(&random_adapters(&model, 0), Some(7), &AtomicBool::new(false)).unwrap()
    };
    let (mut weighted, mut repeated) = (examples(3, 6), examples(3, 6));
    for example in &mut weighted {
        let is_heavy = |at: usize| at % 3 == 1;
        example.weights = (0..example.ids.len()).map(|at| if is_heavy(at) { 3.0 } else { 1.0 }).collect();
        let heavy = example.loss_mask.iter().enumerate().map(|(at, &is_label)| is_label && is_heavy(at));
        repeated.extend(vec![Sequence::new(example.ids.clone(), heavy.collect()); 2]);
    }
    assert_same(&gradient(&weighted), &gradient(&repeated), 1e-5);
}
