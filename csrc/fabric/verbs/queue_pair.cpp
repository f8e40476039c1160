#include "fabric/verbs/queue_pair.h"

#include <poll.h>

#include <algorithm>
#include <cstring>
#include <random>

using namespace hl::verbs;

namespace {

constexpr int kWantedDepth = 256;
// No verb reports the limit, so these are tried in turn. 220 bytes fill a ConnectX's 256-byte
// entry.
constexpr uint32_t kInlineSizes[] = {220, 96, 64, 32, 0};
constexpr int kMostReadsAtOnce = 128;
// The peer's port has a limit too. A ConnectX's is this, and irdma's own 2^31 - 1 would cut a word.
constexpr uint32_t kLongestMessage = 1u << 30;
// 4.096 us * 2^17 is 0.54 s for each of 7 tries. With 7 retries soft-RoCE would never give up.
constexpr uint8_t kAckTimeout = 17, kRetries = 6;
constexpr uint8_t kRnrTimer = 12;  // required, though only a SEND could meet it
constexpr uint8_t kHopLimit = 64;
constexpr uint32_t kPsnMask = 0xffffff;

// A power of two, because some drivers round any other number up.
uint8_t reads_at_once(int limit) {
  int reads = 1;
  while (2 * reads <= std::min(limit, kMostReadsAtOnce)) reads *= 2;
  return uint8_t(reads);
}

uint32_t mtu_code(uint32_t bytes) {
  uint32_t code = 1;
  while (mtu_bytes(code + 1) <= bytes) code++;
  return code;
}

}  // namespace

HlQueuePair::HlQueuePair(const std::string& device, uint32_t port, uint32_t gid_index)
    : port_(device, port),
      gid_index_(uint8_t(gid_index)),
      // After a failure every request completes, signalled or not, so both queues are this long.
      depth_(uint32_t(std::min({kWantedDepth, port_.device.max_qp_wr, port_.device.max_cqe}))),
      domain_(own(ibv().alloc_pd(port_.context.get()), ibv().dealloc_pd,
                  "no protection domain could be made")),
      announcements_(own(ibv().create_comp_channel(port_.context.get()), ibv().destroy_comp_channel,
                         "no completion channel could be made")),
      completions_(
          own(ibv().create_cq(port_.context.get(), int(depth_), nullptr, announcements_.get(), 0),
              ibv().destroy_cq, "no completion queue could be made")),
      pair_(create()) {
  const PortAttr& attributes = port_.attributes;
  if (attributes.state != kPortActive) throw Error("the port is not active");
  Gid gid{};
  if (gid_index > UINT8_MAX ||
      ibv().query_gid(port_.context.get(), port_.number, gid_index_, &gid)) {
    throw Error("the port has no usable GID at index " + std::to_string(gid_index));
  }
  memcpy(card_.gid, gid.raw, sizeof gid);
  card_.lid = attributes.lid;
  card_.queue_pair = pair_->qp_num;
  // At random, so that a late packet for an earlier pair of this number is out of sequence.
  card_.first_psn = std::random_device()() & kPsnMask;
  card_.mtu = mtu_bytes(attributes.active_mtu);
  // One number for both directions, because bnxt_re holds each against the other's limit.
  card_.reads_served =
      reads_at_once(std::min(port_.device.max_qp_rd_atom, port_.device.max_qp_init_rd_atom));
  card_.needs_grh = attributes.link_layer == kLinkEthernet || (attributes.flags & kPortNeedsGrh);
}

Owned<Qp> HlQueuePair::create() {
  Qp* pair = nullptr;
  for (const uint32_t bytes : kInlineSizes) {
    QpInitAttr wanted{};
    wanted.send_cq = wanted.recv_cq = completions_.get();
    wanted.cap = {depth_, 1, 1, 1, bytes};
    wanted.qp_type = kReliableConnected;
    inline_bytes_ = bytes;
    if ((pair = ibv().create_qp(domain_.get(), &wanted))) break;
  }
  return own(pair, ibv().destroy_qp, "no queue pair could be made");
}

uint32_t HlQueuePair::longest_message() const {
  return std::min(port_.attributes.max_msg_sz, kLongestMessage);
}

const Mr& HlQueuePair::register_memory(void* memory, uint64_t bytes, uint32_t access) {
  const uint64_t address = uintptr_t(memory), offset = address - uintptr_t(dmabuf_range_.base);
  const bool by_dmabuf = offset < dmabuf_range_.bytes;
  if (by_dmabuf && !ibv().reg_dmabuf_mr) throw Error("libibverbs is too old for a dma-buf");
  Mr* const region =
      by_dmabuf ? ibv().reg_dmabuf_mr(domain_.get(), offset, bytes, address, dmabuf_, int(access))
                : ibv().reg_mr(domain_.get(), memory, bytes, int(access));
  return *regions_.emplace_back(own(region, ibv().dereg_mr, "memory could not be registered"));
}

HlVerbsRegion HlQueuePair::expose(const HlRegion& region) {
  const uint32_t access = kRemoteRead | (region.writable ? kLocalWrite | kRemoteWrite : 0);
  const uint32_t key = register_memory(region.base, region.bytes, access).rkey;
  peer_access_ |= access & (kRemoteRead | kRemoteWrite);
  return {uintptr_t(region.base), region.bytes, key};
}

void HlQueuePair::connect(const HlVerbsCard& peer) {
  QpAttr init{};
  init.qp_state = kInit;
  init.port_num = port_.number;
  init.qp_access_flags = peer_access_;
  change_state(init, kSetPkeyIndex | kSetPort | kSetAccess, "the queue pair did not take the port");

  QpAttr receive{};
  receive.qp_state = kReadyToReceive;
  receive.ah_attr = address_of(peer);
  receive.path_mtu = mtu_code(std::min(card_.mtu, peer.mtu));
  receive.dest_qp_num = peer.queue_pair;
  receive.rq_psn = peer.first_psn;
  receive.max_dest_rd_atomic = uint8_t(card_.reads_served);
  receive.min_rnr_timer = kRnrTimer;
  change_state(
      receive,
      kSetAddress | kSetPathMtu | kSetPeer | kSetReceivePsn | kSetReadsServed | kSetRnrTimer,
      "no route to the peer's port was found");

  QpAttr send{};
  send.qp_state = kReadyToSend;
  send.sq_psn = card_.first_psn;
  send.timeout = kAckTimeout;
  send.retry_cnt = kRetries;
  send.max_rd_atomic = reads_at_once(int(std::min(card_.reads_served, peer.reads_served)));
  change_state(send, kSetSendPsn | kSetTimeout | kSetRetries | kSetRnrRetries | kSetReadsIssued,
               "the queue pair did not become ready to send");
}

AhAttr HlQueuePair::address_of(const HlVerbsCard& peer) const {
  AhAttr address{};
  address.port_num = port_.number;
  address.dlid = uint16_t(peer.lid);
  if (card_.needs_grh || peer.needs_grh) {
    address.is_global = 1;
    memcpy(address.grh.dgid.raw, peer.gid, sizeof peer.gid);
    address.grh.sgid_index = gid_index_;
    address.grh.hop_limit = kHopLimit;
    address.grh.traffic_class = uint8_t(peer.traffic_class);
  }
  return address;
}

void HlQueuePair::change_state(QpAttr attributes, int mask, const char* what) {
  if (const int error = ibv().modify_qp(pair_.get(), &attributes, mask | kSetState)) {
    throw Error(what, error);
  }
}

bool HlQueuePair::is_connected() {
  QpAttr attributes{};
  QpInitAttr unused{};
  return ibv().query_qp(pair_.get(), &attributes, kSetState, &unused) == 0 &&
         attributes.qp_state == kReadyToSend;
}

bool HlQueuePair::post(SendWr* requests) {
  SendWr* refused;
  return port_.context->post_send(pair_.get(), requests, &refused) == 0;
}

int HlQueuePair::poll(Wc* completions, int most) {
  return port_.context->poll_cq(completions_.get(), most, completions);
}

bool HlQueuePair::wait(std::chrono::microseconds longest) {
  // Arming announces only later completions, so the caller must poll once more before sleeping.
  if (!armed_) return armed_ = port_.context->req_notify_cq(completions_.get(), 0) == 0;
  pollfd announced{announcements_->fd, POLLIN, 0};
  const timespec limit{longest.count() / 1'000'000, longest.count() % 1'000'000 * 1000};
  if (ppoll(&announced, 1, &limit, nullptr) <= 0) return true;
  Cq* queue;
  void* unused;
  if (ibv().get_cq_event(announcements_.get(), &queue, &unused)) return false;
  ibv().ack_cq_events(queue, 1);
  armed_ = false;
  return true;
}
