task: capitals_answer
dataset_path: json
dataset_kwargs: {data_files: {test: bench/harnesses/capitals.jsonl}}
test_split: test
output_type: generate_until
doc_to_text: "What is the capital of {{country}}?"
doc_to_target: capital
generation_kwargs: {until: [".", "\n"], max_gen_toks: 24, do_sample: false}
filter_list:
  - name: city
    filter:
      - {function: regex, regex_pattern: ' is (\w+)'}
      - {function: take_first}
metric_list:
  - {metric: exact_match, aggregation: mean, higher_is_better: true}
