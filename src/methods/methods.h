/* Every training method. */
#pragma once

#include "train/trainer.h"

extern const esp_method esp_method_sft, esp_method_dpo;
extern const esp_method esp_method_lm, esp_method_mlm;
extern const esp_method esp_method_grpo, esp_method_dr_grpo, esp_method_dapo, esp_method_gspo;
extern const esp_method esp_method_rloo, esp_method_reinforce, esp_method_gigpo,
    esp_method_ttexplore;
extern const esp_method esp_method_ppo, esp_method_treepo, esp_method_atpo;
extern const esp_method esp_method_glider_bc, esp_method_glider, esp_method_glider_online;
extern const esp_method esp_method_magrpo, esp_method_mareinforce, esp_method_marloo,
    esp_method_maremax;
extern const esp_method esp_method_draft, esp_method_text_world_model, esp_method_world_model;
extern const esp_method esp_method_ranker, esp_method_research;
extern const esp_method esp_method_iac, esp_method_maac, esp_method_madpo, esp_method_marlhf;
