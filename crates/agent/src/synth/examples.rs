//! A few of the user's own examples, for a teacher to grow.

use std::path::Path;

use rand::seq::{IndexedRandom, index};
use serde_json::{Value, json};
use tooltune_chat::Dialect;
use tooltune_data::{Reading, read_conversation, read_json_rows};

use super::given::phrasing;
use super::teacher::Originals;
use super::{Draft, SynthOptions, ToolSet};
use crate::{AgentError, Result};

pub(super) struct Examples<'a> {
    pub drafts: Vec<Draft>,
    options: &'a SynthOptions,
}

impl<'a> Examples<'a> {
    /// Reads rows of any shape. What is grown from an example of the test stays in the test.
    pub fn read(path: &Path, options: &'a SynthOptions, tools: &ToolSet) -> Result<Self> {
        let mut drafts = Vec::new();
        for row in read_json_rows(path)? {
            let invalid = |problem| AgentError::invalid(&row.place, problem);
            let reading = Reading { tools: tools.all, ..Reading::default() };
            let mut conversation = read_conversation(&row.value, reading).map_err(invalid)?;
            conversation.tools.clear();
            tools.admit(&mut conversation).map_err(|(_, problem)| invalid(problem))?;
            let request =
                conversation.requests().next().ok_or_else(|| invalid("it has no request".into()))?;
            let category = conversation.calls().next().map_or("no tool".into(), |call| call.name.clone());
            drafts.push(Draft {
                phrasing: phrasing(request, conversation.calls()),
                contains: Vec::new(),
                is_test: false,
                category,
                origin: json!({"made_by": "user"}),
                conversation,
            });
        }
        if drafts.is_empty() {
            return Err(AgentError::invalid(path.display(), "it has no examples"));
        }
        let held_out = ((drafts.len() as f64 * options.test_share).ceil() as usize).min(drafts.len() / 2);
        index::sample(&mut options.random(0), drafts.len(), held_out)
            .into_iter()
            .for_each(|at| drafts[at].is_test = true);
        Ok(Self { drafts, options })
    }
}

impl Originals for Examples<'_> {
    const GET_NEW_VALUES: bool = true;

    fn identity(&self) -> Value {
        self.drafts
            .iter()
            .map(|draft| json!([draft.conversation.to_json(Dialect::OpenAi)["messages"], draft.is_test]))
            .collect()
    }

    fn original(&self, number: usize) -> Result<Draft> {
        let weight = |draft: &Draft| {
            self.options
                .round
                .weight(&Vec::from_iter(draft.conversation.calls().map(|call| call.name.as_str())))
        };
        let drawn = self.drafts.choose_weighted(&mut self.options.random(number), weight);
        Ok(drawn.expect("there are examples, and weights are above 0").clone())
    }
}
