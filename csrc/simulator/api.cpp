#include "simulator/api.h"

#include "simulator/engine.h"
#include "simulator/pool.h"

using hl::simulator::Engine;
using hl::simulator::Pool;

struct HlSimulation : hl::simulator::World {
  template <class Kind, class... Settings>
  Kind* add(const Settings&... settings) {
    try {
      nodes.push_back(std::make_unique<Kind>(*this, settings...));
      return static_cast<Kind*>(nodes.back().get());
    } catch (const std::bad_alloc&) {
      return nullptr;
    }
  }

  template <class Kind>
  Kind& node(uint32_t number) {
    return static_cast<Kind&>(*nodes[number]);
  }

  std::vector<HlNews> told;
};

HlSimulation* hl_simulation_open(const HlLinkCosts* link) {
  auto* const simulation = new HlSimulation();
  simulation->link = *link;
  return simulation;
}

void hl_simulation_close(HlSimulation* simulation) { delete simulation; }

int hl_simulation_add_engine(HlSimulation* simulation, const HlSchedulerConfig* config,
                             const HlStepCosts* costs) {
  HlSchedulerConfig with_one_frontend = *config;
  with_one_frontend.connections = 1;
  return simulation->add<Engine>(with_one_frontend, *costs) != nullptr;
}

int hl_simulation_add_pool(HlSimulation* simulation, uint32_t blocks) {
  Pool* const pool = simulation->add<Pool>(blocks);
  if (pool) simulation->pools.push_back(pool);
  return pool != nullptr;
}

HlTurn hl_simulation_run(HlSimulation* simulation, uint64_t until_ns) {
  while (simulation->news.empty() && simulation->clock.tick(until_ns)) {
  }
  simulation->told.clear();
  simulation->told.swap(simulation->news);
  return {simulation->clock.now_ns(), simulation->told.data(), uint32_t(simulation->told.size())};
}

HlLook hl_simulation_look(HlSimulation* simulation, uint32_t node) {
  return simulation->nodes[node]->look();
}

void hl_simulation_send(HlSimulation* simulation, uint32_t engine, const void* record) {
  simulation->node<Engine>(engine).send(record);
}

void hl_simulation_await(HlSimulation* simulation, uint32_t engine, const void* name) {
  HlName aligned;
  memcpy(&aligned, name, sizeof aligned);
  simulation->node<Engine>(engine).await(aligned);
}

uint32_t hl_simulation_fetch(HlSimulation* simulation, uint32_t pool, const void* names,
                             uint32_t count) {
  return simulation->node<Pool>(pool).fetch(names, count);
}

HlGaps hl_simulation_gaps(const HlSimulation* simulation) {
  return {simulation->gaps.data(), simulation->gaps.size()};
}
