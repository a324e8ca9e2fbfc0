mod files;
mod merge;
mod modelfile;
mod peers;
mod reader;
mod refusals;
mod support;
mod vocabulary;
