use std::sync::Arc;

use crate::{
    Engine, Precision,
    checks::{Depth, Operation, linear::Case, run},
    cpu::{Cpu, Isa},
};

#[test]
fn every_operation_agrees_in_every_instruction_set() {
    for isa in Isa::available() {
        for precision in [Precision::F32, Precision::Bf16] {
            let engine = Engine(Arc::new(Cpu::new(isa, precision)));
            for outcome in Operation::ALL.map(|operation| operation.check(&engine, Depth::Full)) {
                println!("{}: {outcome}", engine.name());
                assert!(outcome.passed(), "{}: {outcome}", engine.name());
            }
        }
    }
}

#[test]
fn results_do_not_depend_on_the_number_of_threads() {
    let case = Case::spanning_several_blocks();
    let [one, seven] = [1, 7].map(|threads| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        pool.install(|| {
            run(&Engine::cpu(Precision::Bf16), &case.inputs(), |engine, inputs| case.apply(engine, inputs))
        })
    });
    assert!(one == seven);
}
