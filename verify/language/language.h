/* Judges a language model by its next-token distributions. A judge whose measure is `kl` hands a
 * decoder over to this. docs/language-models.md gives the rules. */
#ifndef KILN_VERIFY_LANGUAGE_LANGUAGE_H
#define KILN_VERIFY_LANGUAGE_LANGUAGE_H

#include "report/verification.h"
#include "verify/judge.h"

/* Does it take token ids and a cache, and give logits? */
bool kiln_model_is_decoder(const kiln_model *model);

/* Has the original continue the samples, and digests its logits on those texts and on the probes.
 * `*language` stays NULL unless the measure is `kl`, the model a decoder, and each sample a prompt.
 * `risk` is that of one bound's being too low. Destroy it, even after a failure. */
kiln_status kiln_language_open(const kiln_judge_setup *setup, double risk, kiln_language **language,
                               kiln_error *err);
void kiln_language_destroy(kiln_language *language);

/* As kiln_judge_doubt and kiln_judge_score. */
const char *kiln_language_doubt(const kiln_language *language);
kiln_status kiln_language_score(kiln_language *language, kiln_session *session, kiln_sample_set set,
                                kiln_score *score, kiln_error *err);

/* The continued texts of the tuning samples, each as the inputs of one run. */
kiln_samples *kiln_language_texts(const kiln_language *language);

/* Straight after one of a verdict's runs was scored: keeps its figures if they are the worst so far
 * and, if it passed, runs the probes: on shared buffers too, where `shares_cache` allows. */
kiln_status kiln_language_complete_run(kiln_language *language, const kiln_report_run *run,
                                       kiln_session *session, bool shares_cache,
                                       kiln_verification *result, kiln_error *err);

/* As kiln_probes_conclude. */
void kiln_language_conclude(const kiln_language *language, kiln_verification *result);

/* Adds the two models' speeds, and what each writes after a few held-out prompts. */
kiln_status kiln_language_try_out(const kiln_language *language, kiln_session *original,
                                  kiln_session *converted, const kiln_machine *machine,
                                  kiln_verification *result, kiln_error *err);

#endif
