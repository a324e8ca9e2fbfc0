//! The rejected side of a preference row. It is stored with the chosen side's example, so that the two stay together
//! through every later stage.

use serde_json::Value;
use tooltune_chat::{Conversation, Dialect, Message};

use crate::build::body::{ExampleBody, ToolsShown};
use crate::build::builder::ExampleBuilder;
use crate::read::shapes::{self, Rejected};
use crate::types::example::prompt_len;
use crate::types::fault::Repairs;
use crate::{Reading, check};

impl ExampleBuilder<'_> {
    /// The messages that take the place of `chosen`'s completion, as stored JSON. `None` if they follow another prompt,
    /// are the chosen ones, or could not be trained on. Their calls are not checked, since they are meant to be wrong.
    pub(super) fn rejected(self, side: &Rejected, chosen: &Conversation, reading: Reading) -> Option<String> {
        let prompt = &chosen.messages[..prompt_len(chosen)];
        let mut rejected = match shapes::read(&side.row, reading, &mut Repairs::new()) {
            Ok(rejected) => rejected,
            // A broken call is no row to learn from, but a fine reply to reject.
            Err(_) => {
                let messages = [prompt, &[Message::assistant(side.text.clone()?, Vec::new())]].concat();
                Conversation { tools: chosen.tools.clone(), messages }
            }
        };
        rejected.merge_replies();
        check::remove_text_with_calls(&mut rejected, self.options.format);
        let (last, _) = rejected.labelled_replies().last()?;
        rejected.messages.truncate(last + 1);
        if rejected.messages[..prompt_len(&rejected)] != *prompt || rejected.messages == chosen.messages {
            return None;
        }
        if rejected.messages.iter().any(|message| self.encoder.control_tokens.are_in(message)) {
            return None;
        }
        let built =
            ExampleBody::new(&rejected, ToolsShown::Whole, self.encoder, self.options.longest_example());
        built.ok().filter(|(_, size)| !size.has_earlier_turns)?;
        let completion =
            Conversation { tools: Vec::new(), messages: rejected.messages.split_off(prompt.len()) };
        Some(Value::from(completion.to_json(Dialect::OpenAi)).to_string())
    }
}
